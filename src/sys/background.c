// SPDX-License-Identifier: GPL-2.0
/*
 * The worker that compiles tables, and how it finds processes and their code.
 */
#include <linux/cred.h>
#include <linux/irq_work.h>
#include <linux/memcontrol.h>
#include <linux/mm.h>
#include <linux/pid_namespace.h>
#include <linux/sched/mm.h>
#include <linux/sched/task.h>
#include <linux/user_namespace.h>
#include <linux/workqueue.h>

#include "glue.h"

static void run(struct work_struct *work)
{
	int usecs = ustack_rust_background();

	if (usecs >= 0)
		queue_delayed_work(system_dfl_wq, to_delayed_work(work), usecs_to_jiffies(usecs));
}

static DECLARE_DELAYED_WORK(background_work, run);

static void queue_background(struct irq_work *work)
{
	mod_delayed_work(system_dfl_wq, &background_work, 0);
}

static DEFINE_IRQ_WORK(background_irq_work, queue_background);

void ustack_glue_wake_background(void)
{
	irq_work_queue(&background_irq_work);
}

void ustack_glue_stop_background(void)
{
	irq_work_sync(&background_irq_work);
	disable_delayed_work_sync(&background_work);
}

/* The cache's default limit is that part of memory. */
bool ustack_glue_is_memory_low(void)
{
	return si_mem_available() < totalram_pages() / 64;
}

/* Whoever has made a user namespace pays for all the IDs in it, unless that is root. */
static u32 payer_of(const struct cred *cred)
{
	struct user_namespace *ns = cred->user_ns;
	kuid_t payer = cred->euid;

	for (; ns->parent; ns = ns->parent)
		if (!uid_eq(ns->owner, GLOBAL_ROOT_UID))
			payer = ns->owner;
	return __kuid_val(payer);
}

u32 ustack_glue_current_payer(void)
{
	return payer_of(current_cred());
}

struct mm_struct *ustack_glue_next_process(int *from, u32 *user)
{
	struct task_struct *task;
	struct mm_struct *mm;
	struct pid *pid;

	guard(rcu)();
	pid = find_ge_pid(*from, &init_pid_ns);
	*from = pid ? pid_nr(pid) + 1 : 0;
	task = pid_task(pid, PIDTYPE_PID);
	if (!task || task->flags & PF_KTHREAD)
		return NULL;
	/* A thread speaks for its process only if the leader has exited. */
	if (!thread_group_leader(task) && READ_ONCE(task->group_leader->mm))
		return NULL;

	*user = payer_of(__task_cred(task));
	task_lock(task);
	mm = task->mm;
	if (mm)
		mmgrab(mm);
	task_unlock(task);
	return mm;
}

/* RCU keeps a freed mapping's memory a mapping, so the worst that a race gives is a wrong hint. */
struct ustack_span ustack_glue_next_code(struct mm_struct *mm, unsigned long from)
{
	VMA_ITERATOR(place, mm, from);
	struct vm_area_struct *vma;
	int left = 64;

	guard(rcu)();
	for_each_vma(place, vma)
		if (!--left || data_race(vma->vm_flags & VM_EXEC && !vma_is_anonymous(vma)))
			return (struct ustack_span) { place.mas.index, place.mas.last + 1 };
	return (struct ustack_span) {};
}

struct mem_cgroup *ustack_glue_charge_to(struct mm_struct *mm)
{
	return set_active_memcg(get_mem_cgroup_from_mm(mm));
}

void ustack_glue_stop_charging(struct mem_cgroup *before)
{
	mem_cgroup_put(set_active_memcg(before));
}
