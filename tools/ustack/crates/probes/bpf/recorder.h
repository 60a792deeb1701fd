/* SPDX-License-Identifier: GPL-2.0 OR MIT */
#ifndef USTACK_RECORDER_H
#define USTACK_RECORDER_H

/*
 * The kernel's half of "ustack record". Each event's .bpf.c file includes this, and
 * calls take_sample() from programs of its own.
 *
 * Programs on perf events return 1 where 0 would hide the event from others. One
 * that can be preempted must stay on the task's stack: see use_task_stack().
 */
#include "mappings.h"

/* Each event is built with both. They have send_event(), flush_thread() and forget_thread(). */
#ifdef OWN_WALKS
#include "stacks/walked.h"
#else
#include "stacks/deferred.h"
#endif

char LICENSE[] SEC("license") = "Dual MIT/GPL";

/*
 * Records an event of the current task. @thread is the result of find_thread(), and
 * @flags may have SAMPLE_FOR_LOCK. Only an event @in_kernel has a kernel stack.
 */
static __always_inline void send_sample(void *ctx, bool in_kernel, struct thread *thread,
					const struct measure *measure, __u8 flags)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct delivery *delivery = take_delivery();

	if (!delivery) {
		lose(&losses.samples);
		return;
	}
	describe_event(&delivery->sample, task, measure, flags);
	if (in_kernel) {
		long size = bpf_get_stack(ctx, delivery->kernel, sizeof(delivery->kernel), 0);

		delivery->sample.nr_kernel = size < 0 ? 0 : size / sizeof(__u64);
	}
	if (!thread && !is_in_kernel_only(task))
		thread = try_make_thread(task);
	send_event(delivery, thread);
	put_element(delivery);
}

/* Records an event of the current task, if that task is traced. */
static __always_inline void take_sample(void *ctx, bool in_kernel, const struct measure *measure)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct thread *thread = find_thread(task);

	if (!stopped_at && is_thread_traced(task, thread))
		send_sample(ctx, in_kernel, thread, measure, 0);
}

static __always_inline void count_hit(void *ctx, bool in_kernel)
{
	take_sample(ctx, in_kernel, &(struct measure){ .weight = 1 });
}

/* As take_sample(), for a sleepable program on a uprobe. */
static __always_inline void take_probed_sample(const struct measure *measure)
{
#ifdef OWN_WALKS
	if (stopped_at || !is_traced(bpf_get_current_task_btf()) || walk_and_send(measure, 0))
		return;
#endif
	/* Threads that are preempted with a delivery in hand could use them all up. */
	bpf_preempt_disable();
	take_sample(NULL, false, measure);
	bpf_preempt_enable();
}

/* Not sched_process_exit, which comes before the last stack does. */
SEC("tp_btf/sched_process_free")
int BPF_PROG(on_free, struct task_struct *task)
{
	struct thread *thread = find_thread(task);
	struct header header = {
		.kind = task->pid == task->tgid ? KIND_PROCESS_GONE : KIND_THREAD_GONE,
		.thread = (__u64)task,
		.process = (__u64)task->signal,
	};

	forget_thread(task, thread);
	if (follows_family() && !thread)
		return 0;
	/* The tool need not read a process's mappings again for having missed a thread's end. */
	if (!send(&header, sizeof(header), wakeup(), &losses.notes) &&
	    header.kind == KIND_PROCESS_GONE)
		begin_epoch(process_key(task));
	return 0;
}

/* Sends the samples that are held back. The last period's end stops the recording. */
SEC("iter/task")
int end_period(struct bpf_iter__task *ctx)
{
	struct task_struct *task = ctx->task;

	if (!stopped_at && !period.goes_on)
		stopped_at = bpf_ktime_get_ns();
	if (task)
		flush_thread(find_thread(task));
	return 0;
}

/* Not in the program's context, since Linux 7.0 lets no helper write to that. */
struct kernel_symbol kernel_symbol SEC(".data.symbol");

/* Asking for the few names that a profile needs is far quicker than reading /proc/kallsyms. */
SEC("syscall")
int name_kernel_address(__u64 *address)
{
	BPF_SNPRINTF((char *)kernel_symbol.name, sizeof(kernel_symbol.name), "%ps", *address);
	return 0;
}

#endif /* USTACK_RECORDER_H */
