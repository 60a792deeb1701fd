// SPDX-License-Identifier: GPL-2.0
/*
 * The events that can trigger the sample, which Rust has no way to hook yet.
 * trigger.rs is the only caller, and starts one source at a time.
 */
#include <linux/cpuhotplug.h>
#include <linux/hrtimer.h>
#include <linux/percpu.h>
#include <linux/pid.h>
#include <linux/sched.h>
#include <linux/string.h>
#include <linux/tracepoint.h>

#include "sources.h"

static ustack_sample_hit_t hit;
static void *hit_data;

static struct tracepoint *hooked;
static void *hooked_probe;

static DEFINE_PER_CPU(struct hrtimer, timers);
static ktime_t period;
static int timer_state;

static void on_syscall(void *data, struct pt_regs *regs, long id)
{
	hit(data);
}

static void on_switch(void *data, bool preempt, struct task_struct *prev,
		      struct task_struct *next, unsigned int prev_state)
{
	hit(data);
}

static void match_name(struct tracepoint *point, void *name)
{
	if (!strcmp(point->name, name))
		hooked = point;
}

static int hook(const char *name, void *probe)
{
	int err;

	for_each_kernel_tracepoint(match_name, (void *)name);
	if (!hooked)
		return -ENODEV;

	hooked_probe = probe;
	err = tracepoint_probe_register(hooked, probe, hit_data);
	if (err)
		hooked = NULL;
	return err;
}

static enum hrtimer_restart on_timer(struct hrtimer *timer)
{
	hit(hit_data);
	hrtimer_forward_now(timer, period);
	return HRTIMER_RESTART;
}

static int start_timer(unsigned int cpu)
{
	struct hrtimer *timer = per_cpu_ptr(&timers, cpu);

	hrtimer_setup(timer, on_timer, CLOCK_MONOTONIC, HRTIMER_MODE_REL_PINNED_HARD);
	hrtimer_start(timer, period, HRTIMER_MODE_REL_PINNED_HARD);
	return 0;
}

static int stop_timer(unsigned int cpu)
{
	hrtimer_cancel(per_cpu_ptr(&timers, cpu));
	return 0;
}

int ustack_sample_on_syscalls(ustack_sample_hit_t func, void *data)
{
	hit = func;
	hit_data = data;
	return hook("sys_enter", on_syscall);
}

int ustack_sample_on_switches(ustack_sample_hit_t func, void *data)
{
	hit = func;
	hit_data = data;
	return hook("sched_switch", on_switch);
}

int ustack_sample_on_timer(ustack_sample_hit_t func, void *data, u32 period_ns)
{
	int state;

	hit = func;
	hit_data = data;
	period = ns_to_ktime(period_ns);
	state = cpuhp_setup_state(CPUHP_AP_ONLINE_DYN, "ustack/sample:online",
				  start_timer, stop_timer);
	if (state < 0)
		return state;

	timer_state = state;
	return 0;
}

void ustack_sample_stop(void)
{
	if (hooked) {
		tracepoint_probe_unregister(hooked, hooked_probe, hit_data);
		tracepoint_synchronize_unregister();
		hooked = NULL;
	}
	if (timer_state) {
		cpuhp_remove_state(timer_state);
		timer_state = 0;
	}
}

pid_t ustack_sample_process_of(pid_t pid)
{
	struct task_struct *task;

	guard(rcu)();
	task = pid_task(find_vpid(pid), PIDTYPE_PID);
	return task ? task_tgid_nr(task) : 0;
}
