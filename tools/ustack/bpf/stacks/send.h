/* SPDX-License-Identifier: GPL-2.0 OR MIT */
#ifndef USTACK_STACKS_SEND_H
#define USTACK_STACKS_SEND_H

/* Sending the stack that is being delivered. */
#include "../runtimes/runtimes.h"
#include "frames.h"

struct copy {
	struct bpf_dynptr *record;
	__u64 cookie;
	__u32 nr;
};

static long copy_frames(__u64 round, struct copy *copy)
{
	__u64 frames[FRAMES_AT_ONCE][USTACK_FRAME_SIZE_BASIC / sizeof(__u64)];
	__u32 first = round * FRAMES_AT_ONCE;
	__u64 nr = copy->nr - first;

	if (nr > FRAMES_AT_ONCE)
		nr = FRAMES_AT_ONCE;
	read_frames(copy->cookie, config.stack_skip + first, sizeof(*frames), frames,
		    sizeof(frames));
	bpf_dynptr_write(copy->record, sizeof(struct stack) + first * sizeof(*frames), frames,
			 nr * sizeof(*frames), 0);
	return 0;
}

/* Not inlined, since its variables and those of a script's walk do not fit BPF's stack together. */
static __noinline void send_native(__u64 cookie, __u32 nr, __u32 end)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct stack stack = { .cookie = cookie, .end = end };
	struct bpf_dynptr record;
	struct copy copy = { .record = &record, .cookie = cookie };

	copy.nr = nr > config.stack_skip ? nr - config.stack_skip : 0;
	if (copy.nr > config.max_stack) {
		copy.nr = config.max_stack;
		stack.end = USTACK_END_DEPTH;
	}
	stack.header.kind = KIND_STACK;
	stack.header.thread = (__u64)task;

	if (bpf_ringbuf_reserve_dynptr(&ring, sizeof(stack) + copy.nr * USTACK_FRAME_SIZE_BASIC,
				       0, &record)) {
		bpf_ringbuf_discard_dynptr(&record, 0);
		lose(&losses.stacks);
		return;
	}
	bpf_dynptr_write(&record, 0, &stack, sizeof(stack), 0);
	bpf_loop((copy.nr + FRAMES_AT_ONCE - 1) / FRAMES_AT_ONCE, copy_frames, &copy, 0);
	bpf_ringbuf_submit_dynptr(&record, wakeup());
}

/* Runs in the stack's task, with preemption off, and is never nested. */
static __always_inline void send_stack(__u64 cookie, __u32 nr, __u32 end)
{
	if (!send_with_script(cookie, nr, end))
		send_native(cookie, nr, end);
}

#endif /* USTACK_STACKS_SEND_H */
