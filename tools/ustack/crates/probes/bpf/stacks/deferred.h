/* SPDX-License-Identifier: GPL-2.0 OR MIT */
#ifndef USTACK_STACKS_DEFERRED_H
#define USTACK_STACKS_DEFERRED_H

/*
 * Stacks that the module delivers on a task's way back to user space.
 *
 * A sample is parked in its struct thread until its stack comes, and the two then go
 * to the tool as one record. A parked sample is sent alone, with its cookie, when the
 * next sample needs its place, when a period ends and when the thread is freed.
 */
#include "send.h"

/* The values of thread->parking. Whoever changes it to PARKING_BUSY owns thread->parked. */
enum parking {
	PARKING_FREE,
	PARKING_BUSY,
	PARKING_FULL,
};

static __always_inline bool claim_parking(struct thread *thread, enum parking from)
{
	return __sync_val_compare_and_swap(&thread->parking, from, PARKING_BUSY) == from;
}

/* end_period() runs on another CPU, so this needs its barrier. */
static __always_inline void leave_parking(struct thread *thread, enum parking to)
{
	__sync_lock_test_and_set(&thread->parking, to);
}

static __always_inline void copy_parked(struct parked_sample *to, const struct parked_sample *from)
{
	to->sample = from->sample;
	if (from->sample.nr_kernel)
		__builtin_memcpy(to->kernel, from->kernel, sizeof(to->kernel));
}

static __always_inline void flush_thread(struct thread *thread)
{
	if (thread && claim_parking(thread, PARKING_FULL)) {
		send_without_frames(&thread->parked.sample, MAX_PARKED_FRAMES);
		leave_parking(thread, PARKING_FREE);
	}
}

/* A stack can come one kernel entry late. */
static __always_inline bool has_asked(struct thread *thread, __u64 cookie)
{
	return cookie == thread->asked[0] || cookie == thread->asked[1];
}

/* Sends the delivery's event, now or together with the current task's stack. */
static __always_inline void send_event(struct delivery *delivery, struct thread *thread)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct sample *sample = &delivery->sample;
	__u64 cookie = 0;

	if (!is_in_kernel_only(task))
		cookie = bpf_ustack_request_with(may_have_runtime(task, thread) ?
						 USTACK_STACK_POINTERS : 0);
	if (!cookie) {
		send_without_frames(sample, MAX_KERNEL_FRAMES);
		return;
	}
	/* on_stack() will not know of this request, or has let another tracer's stack pass. */
	if (!thread || (cookie == thread->delivered && !has_asked(thread, cookie))) {
		walk_now(delivery);
		send_native(delivery);
		return;
	}

	if (!has_asked(thread, cookie)) {
		thread->asked[1] = thread->asked[0];
		thread->asked[0] = cookie;
		thread->asked_exec_id = sample->header.exec_id;
	}
	/* The stack is that of the program before an execve, if it was first asked for there. */
	sample->header.exec_id = thread->asked_exec_id;
	sample->cookie = cookie;

	flush_thread(thread);
	if (cookie != thread->delivered && sample->nr_kernel <= MAX_PARKED_FRAMES && !stopped_at &&
	    claim_parking(thread, PARKING_FREE)) {
		copy_parked(&thread->parked, (struct parked_sample *)sample);
		leave_parking(thread, PARKING_FULL);
	} else {
		send_without_frames(sample, MAX_KERNEL_FRAMES);
	}
}

/* Moves the sample that waits for @cookie into the delivery, if one is parked. */
static __always_inline bool unpark(struct delivery *delivery, struct thread *thread, __u64 cookie)
{
	bool is_its;

	if (!claim_parking(thread, PARKING_FULL))
		return false;
	is_its = thread->parked.sample.cookie == cookie;
	if (is_its)
		copy_parked((struct parked_sample *)&delivery->sample, &thread->parked);
	leave_parking(thread, is_its ? PARKING_FREE : PARKING_FULL);
	return is_its;
}

/* Runs for every tracer's stacks, and sends those that this recording has asked for. */
SEC("raw_tp/ustack_stack")
int BPF_PROG(on_stack, __u64 cookie, __u32 nr, __u32 end)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct thread *thread = find_thread(task);
	struct delivery *delivery;
	bool has_pointers;

	if (!thread && !follows_family() && is_thread_traced(task, NULL))
		thread = try_make_thread(task);
	if (!thread)
		return 0;
	/* A sample that interrupts this sees the cookie, or else is seen by has_asked(). */
	thread->delivered = cookie;
	barrier();
	if (!has_asked(thread, cookie))
		return 0;

	delivery = take_delivery();
	if (!delivery) {
		lose(&losses.stacks);
		return 0;
	}
	if (!unpark(delivery, thread, cookie))
		describe_no_event(&delivery->sample, cookie);
	add_stack(delivery, nr, end);
	bpf_ustack_read(cookie, 0, sizeof(*delivery->frames), delivery->frames,
			sizeof(delivery->frames));
	has_pointers = may_have_runtime(task, thread) &&
		       bpf_ustack_read_stack_pointers(cookie, 0, delivery->pointers,
						      sizeof(delivery->pointers)) > 0;
	send_stack(delivery, thread, has_pointers);
	put_element(delivery);
	return 0;
}

static __always_inline void forget_thread(struct task_struct *task, struct thread *thread)
{
	flush_thread(thread);
}

#endif /* USTACK_STACKS_DEFERRED_H */
