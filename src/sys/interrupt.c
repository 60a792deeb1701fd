// SPDX-License-Identifier: GPL-2.0
/*
 * Catches a running task with a timer on its CPU. An IPI would not do: it never
 * finds a task that shares the caller's CPU.
 */
#include <linux/completion.h>
#include <linux/hrtimer.h>
#include <linux/percpu.h>
#include <linux/sched.h>
#include <linux/smp.h>

#include "glue.h"

#define PERIOD_NS	(200 * NSEC_PER_USEC)

struct catcher {
	struct hrtimer		timer;
	struct task_struct	*task;
	bool			(*job)(void *data);
	void			*data;
	struct completion	*done;
	ktime_t			end;
};

/* However many callers there are, a CPU rests for a period between two jobs. */
static DEFINE_PER_CPU(ktime_t, next_job);

static bool run_job(struct catcher *catcher)
{
	bool is_done;

	if (current != catcher->task || ktime_before(ktime_get(), __this_cpu_read(next_job)))
		return false;
	if (ustack_glue_spare_stack() < USTACK_WALK_STACK) {
		ustack_rust_refuse_for_stack();
		return false;
	}
	is_done = catcher->job(catcher->data);
	__this_cpu_write(next_job, ktime_add_ns(ktime_get(), PERIOD_NS));
	return is_done;
}

static enum hrtimer_restart try_job(struct hrtimer *timer)
{
	struct catcher *catcher = container_of(timer, struct catcher, timer);

	if (run_job(catcher)) {
		complete(catcher->done);
		return HRTIMER_NORESTART;
	}
	hrtimer_forward_now(timer, PERIOD_NS);
	/* The caller may be kept from its CPU, and so from cancelling, for any time. */
	return ktime_before(hrtimer_get_expires(timer), catcher->end) ? HRTIMER_RESTART :
									 HRTIMER_NORESTART;
}

static void start_here(void *timer)
{
	hrtimer_start(timer, PERIOD_NS, HRTIMER_MODE_REL_PINNED_HARD);
}

void ustack_glue_interrupt_task(struct task_struct *task, bool (*job)(void *data), void *data)
{
	DECLARE_COMPLETION_ONSTACK(done);
	struct catcher catcher = { .task = task, .job = job, .data = data, .done = &done };

	catcher.end = ktime_add_ns(ktime_get(), TICK_NSEC);
	hrtimer_setup_on_stack(&catcher.timer, try_job, CLOCK_MONOTONIC,
			       HRTIMER_MODE_REL_PINNED_HARD);
	/* If the task leaves that CPU, or the CPU is offline, this tick is lost. */
	smp_call_function_single(task_cpu(task), start_here, &catcher.timer, true);
	wait_for_completion_killable_timeout(&done, 1);
	hrtimer_cancel(&catcher.timer);
	destroy_hrtimer_on_stack(&catcher.timer);
}
