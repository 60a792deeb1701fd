// SPDX-License-Identifier: GPL-2.0
/* What Rust cannot do for ustack_bpf.ko: kfuncs, trace events and per-CPU data. */
#include <linux/bpf.h>
#include <linux/btf.h>
#include <linux/btf_ids.h>
#include <linux/module.h>
#include <linux/percpu.h>
#include <linux/preempt.h>
#include <linux/sched/signal.h>

#include "glue.h"

#define CREATE_TRACE_POINTS
#include "events.h"

/* The stack whose ustack_stack event this CPU's task is in. */
static DEFINE_PER_CPU(const struct ustack_trace *, delivered_trace);
static DEFINE_PER_CPU(u64, delivered_cookie);

void ustack_bpf_trace_stack(u64 cookie, const struct unwind_stacktrace *stack)
{
	const struct ustack_trace *trace = ustack_trace_of(stack);

	if (!trace_ustack_stack_enabled())
		return;

	/*
	 * The kernel skips a BPF program on a CPU where a preempted task is
	 * still inside it, which would lose other tasks' stacks.
	 */
	guard(preempt)();
	__this_cpu_write(delivered_trace, trace);
	__this_cpu_write(delivered_cookie, cookie);
	trace_ustack_stack(cookie, stack->nr, ustack_trace_end(trace), (u64 *)stack->entries);
	__this_cpu_write(delivered_trace, NULL);
}

const struct ustack_trace *ustack_bpf_delivering(u64 cookie)
{
	guard(preempt)();
	if (!in_task() || __this_cpu_read(delivered_cookie) != cookie)
		return NULL;
	return __this_cpu_read(delivered_trace);
}

bool ustack_bpf_frames_enabled(void)
{
	return trace_ustack_frames_enabled();
}

void ustack_bpf_trace_frames(u64 cookie, const struct ustack_bpf_chunk *chunk)
{
	guard(preempt)();
	trace_ustack_frames(cookie, chunk);
}

__bpf_kfunc_start_defs();

__bpf_kfunc u64 bpf_ustack_request(void)
{
	return ustack_bpf_request(0);
}

__bpf_kfunc u64 bpf_ustack_request_with(u32 flags)
{
	return ustack_bpf_request(flags);
}

__bpf_kfunc int bpf_ustack_read(u64 cookie, u32 first, u32 frame_size, void *frames,
				u32 frames__sz)
{
	return ustack_bpf_read(cookie, first, frame_size, frames, frames__sz);
}

__bpf_kfunc int bpf_ustack_read_stack_pointers(u64 cookie, u32 first, void *words, u32 words__sz)
{
	return ustack_bpf_read_stack_pointers(cookie, first, words, words__sz);
}

__bpf_kfunc int bpf_ustack_walk(void *walk, u32 walk__sz, void *frames, u32 frames__sz)
{
	return ustack_bpf_walk(walk, walk__sz, frames, frames__sz);
}

__bpf_kfunc int bpf_ustack_walk_atomic(void *walk, u32 walk__sz, void *frames, u32 frames__sz)
{
	return ustack_bpf_walk_atomic(walk, walk__sz, frames, frames__sz);
}

__bpf_kfunc int bpf_ustack_sleep(u32 milliseconds)
{
	if (milliseconds > MSEC_PER_SEC)
		return -EINVAL;
	/* An exiting task ignores SIGKILL. */
	if (current->flags & PF_EXITING)
		return -EINTR;

	if (milliseconds) {
		set_current_state(TASK_KILLABLE | TASK_NOLOAD);
		schedule_timeout(msecs_to_jiffies(milliseconds));
	}
	return fatal_signal_pending(current) ? -EINTR : 0;
}

__bpf_kfunc_end_defs();

/* Before the kernel had this flag, any program could call any common kfunc. */
#ifndef KF_PERFMON
#define KF_PERFMON 0
#endif

BTF_KFUNCS_START(ustack_kfunc_ids)
BTF_ID_FLAGS(func, bpf_ustack_request, KF_PERFMON)
BTF_ID_FLAGS(func, bpf_ustack_request_with, KF_PERFMON)
BTF_ID_FLAGS(func, bpf_ustack_read, KF_PERFMON)
BTF_ID_FLAGS(func, bpf_ustack_read_stack_pointers, KF_PERFMON)
BTF_ID_FLAGS(func, bpf_ustack_walk, KF_PERFMON | KF_SLEEPABLE)
BTF_ID_FLAGS(func, bpf_ustack_walk_atomic, KF_PERFMON)
BTF_ID_FLAGS(func, bpf_ustack_sleep, KF_PERFMON | KF_SLEEPABLE)
BTF_KFUNCS_END(ustack_kfunc_ids)

static const struct btf_kfunc_id_set ustack_kfuncs = {
	.owner	= THIS_MODULE,
	.set	= &ustack_kfunc_ids,
};

int ustack_bpf_register_kfuncs(void)
{
	return register_btf_kfunc_id_set(BPF_PROG_TYPE_UNSPEC, &ustack_kfuncs);
}
