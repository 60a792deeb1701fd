// SPDX-License-Identifier: GPL-2.0
/* What a test can do inside one system call. */
#include <linux/file.h>
#include <linux/irq_work.h>
#include <linux/kthread.h>
#include <linux/mm.h>
#include <linux/sched/task.h>
#include <linux/security.h>
#include <linux/uaccess.h>
#include <linux/workqueue.h>

#include "internal.h"

/* A request that another context makes for the task that waits for it. */
struct errand {
	struct ut_tracer	*tracer;
	struct ut_step		*step;
	struct mm_struct	*mm;
	struct irq_work		irq;
	struct ut_nmi		nmi;
};

static void request(struct errand *errand)
{
	struct ut_step *step = errand->step;

	if (step->op & UT_LOW_STACK)
		step->result = ut_request_on_low_stack(errand->tracer, step->arg, &step->cookie);
	else
		step->result = ut_request(errand->tracer, UT_TAG_STEP, &step->cookie);
}

static void request_in_irq(struct irq_work *irq)
{
	request(container_of(irq, struct errand, irq));
}

static void request_in_nmi(struct ut_nmi *nmi)
{
	request(container_of(nmi, struct errand, nmi));
}

static long request_in_kthread(void *data)
{
	struct errand *errand = data;

	kthread_use_mm(errand->mm);
	request(errand);
	kthread_unuse_mm(errand->mm);
	return 0;
}

static int log_faultable(struct ut_tracer *tracer)
{
	struct ut_record record = { .type = UT_RECORD_WALK };
	struct unwind_stacktrace stack = {};
	int err = unwind_user_faultable(&stack);

	if (err)
		return err;

	/* The entries must outlast other walks, until the return to user space. */
	ustack_walk_task(current, NULL, &record.cookie, USTACK_FRAME_SIZE_ADDRESS, 1, NULL);
	record.cookie = 0;
	record.nr = stack.nr;
	ut_log_add(&tracer->log, &record, stack.entries, stack.nr * sizeof(*stack.entries));
	return 0;
}

static int log_walk(struct ut_tracer *tracer, u32 room)
{
	const size_t size = tracer->config.frame_size;
	struct ut_record record = { .type = UT_RECORD_WALK };
	enum ustack_end end;

	u8 *frames __free(kvfree) = kvmalloc_array(room + 1UL, size, GFP_KERNEL);
	if (!frames)
		return -ENOMEM;

	memset(frames, UT_POISON, (room + 1UL) * size);
	record.result = ustack_walk_task(current, ut_opts(tracer), frames, size, room, &end);
	WARN_ONCE(memchr_inv(frames + room * size, UT_POISON, size), "a walk overran its buffer\n");
	if (record.result >= 0 && !WARN_ON_ONCE(record.result > room)) {
		record.end = end;
		record.nr = record.result;
		ut_log_add(&tracer->log, &record, frames, record.nr * size);
	}
	return record.result;
}

static int take_op(struct ut_tracer *tracer, struct ut_step *step)
{
	struct errand errand = {
		.tracer = tracer,
		.step = step,
		.mm = current->mm,
		.irq = IRQ_WORK_INIT_HARD(request_in_irq),
		.nmi.func = request_in_nmi,
	};

	switch (step->op & ~(UT_WRITE_LOCKED | UT_READ_LOCKED | UT_LOW_STACK)) {
	case UT_REQUEST:
		request(&errand);
		break;
	case UT_REQUEST_ATOMIC:
		mmap_write_lock(current->mm);
		scoped_guard(irqsave)
			request(&errand);
		mmap_write_unlock(current->mm);
		break;
	case UT_REQUEST_IRQ:
		scoped_guard(preempt) {
			irq_work_queue(&errand.irq);
			while (irq_work_is_busy(&errand.irq))
				cpu_relax();
		}
		break;
	case UT_REQUEST_NMI:
		scoped_guard(preempt) {
			while (!ut_nmi_send(smp_processor_id(), &errand.nmi))
				cpu_relax();
			ut_nmi_wait(smp_processor_id(), &errand.nmi);
		}
		break;
	case UT_REQUEST_KTHREAD:
		work_on_cpu(raw_smp_processor_id(), request_in_kthread, &errand);
		break;
	case UT_MIGRATE:
		if (step->arg >= nr_cpu_ids)
			return -EINVAL;
		step->result = set_cpus_allowed_ptr(current, cpumask_of(step->arg));
		break;
	case UT_WAIT:
		step->result = wait_for_completion_interruptible(&tracer->gate);
		break;
	case UT_CANCEL:
		ut_cancel(tracer);
		step->result = 0;
		break;
	case UT_FAULTABLE:
		step->result = log_faultable(tracer);
		break;
	case UT_WALK:
		step->result = log_walk(tracer, step->arg);
		break;
	case UT_HOOK:
		step->result = security_file_ioctl(rcu_dereference_raw(current->mm->exe_file),
						   UT_HOOK_COMMAND, 0);
		break;
	default:
		return -EINVAL;
	}
	return 0;
}

struct writer {
	struct work_struct	work;
	struct mm_struct	*mm;
};

static void lock_for_writing(struct work_struct *work)
{
	struct mm_struct *mm = container_of(work, struct writer, work)->mm;

	mmap_write_lock(mm);
	mmap_write_unlock(mm);
}

static int take_read_locked(struct ut_tracer *tracer, struct ut_step *step)
{
	struct writer writer = { .mm = current->mm };
	int err;

	INIT_WORK_ONSTACK(&writer.work, lock_for_writing);
	mmap_read_lock(writer.mm);
	queue_work(system_dfl_wq, &writer.work);
	while (!mmap_lock_is_contended(writer.mm))
		schedule_timeout_uninterruptible(1);
	err = take_op(tracer, step);
	mmap_read_unlock(writer.mm);
	flush_work(&writer.work);
	destroy_work_on_stack(&writer.work);
	return err;
}

static int take(struct ut_tracer *tracer, struct ut_step *step)
{
	int err;

	if (step->op & UT_READ_LOCKED)
		return take_read_locked(tracer, step);
	if (!(step->op & UT_WRITE_LOCKED))
		return take_op(tracer, step);

	mmap_write_lock(current->mm);
	err = take_op(tracer, step);
	mmap_write_unlock(current->mm);
	return err;
}

static int take_with_fd(struct ut_step *step)
{
	CLASS(fd, other)(step->fd);
	struct ut_tracer *tracer = ut_tracer_of(fd_file(other));

	return tracer ? take(tracer, step) : -EBADF;
}

int ut_run(struct ut_tracer *tracer, const struct ut_run *run)
{
	struct ut_step __user *steps = u64_to_user_ptr(run->steps);
	struct ut_step step;
	int err;

	for (u64 i = 0; i < run->count; i++) {
		if (copy_from_user(&step, steps + i, sizeof(step)))
			return -EFAULT;
		err = step.fd ? take_with_fd(&step) : take(tracer, &step);
		if (err)
			return err;
		/* Unlike copy_to_user(), fault injection leaves these alone. */
		if (put_user(step.result, &steps[i].result) ||
		    put_user(step.cookie, &steps[i].cookie))
			return -EFAULT;
	}
	return 0;
}

int ut_walk_other(struct ut_tracer *tracer, struct ut_other *other)
{
	struct task_struct *task;
	enum ustack_end end = 0;
	u64 frames[32];
	int nr;

	scoped_guard(rcu)
		task = get_pid_task(find_vpid(other->tid), PIDTYPE_PID);
	if (!task)
		return -ESRCH;

	nr = ustack_walk_task(task, ut_opts(tracer), frames, sizeof(*frames),
			      ARRAY_SIZE(frames), &end);
	put_task_struct(task);
	other->end = end;
	return nr;
}
