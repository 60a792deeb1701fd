// SPDX-License-Identifier: GPL-2.0
/* Sends each openat() of one process, and later its user stack. Both carry the cookie. */
#include <linux/bpf.h>

#include "opens.h"

char LICENSE[] SEC("license") = "GPL";

__u32 traced_pid;
__u64 lost;

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, 4 << 20);
} records SEC(".maps");

/* Stays empty. See on_open(). */
struct {
	__uint(type, BPF_MAP_TYPE_PROG_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, __u32);
} no_programs SEC(".maps");

struct openat_arguments {
	__u64		common[2];
	__u64		folder;
	const char	*path;
};

/* Room for a record, if the current task is traced. */
static __always_inline void *reserve(__u64 size)
{
	void *record;

	if (bpf_get_current_pid_tgid() >> 32 != traced_pid)
		return NULL;
	record = bpf_ringbuf_reserve(&records, size, 0);
	if (!record)
		__sync_fetch_and_add(&lost, 1);
	return record;
}

SEC("tracepoint/syscalls/sys_enter_openat")
int on_open(struct openat_arguments *arguments)
{
	struct open_record *open;
	long size;

	/*
	 * This program can be preempted. A tail call, even one that never jumps, keeps its
	 * variables on the task's stack and off the CPU's. Documentation/bpf.rst has more.
	 */
	bpf_tail_call(arguments, &no_programs, 0);

	open = reserve(sizeof(*open));
	if (!open)
		return 1;

	/* Branch records cannot be deferred: each branch from here on pushes one out. */
	size = bpf_get_branch_snapshot(open->branches, sizeof(open->branches), 0);
	open->nr_branches = size > 0 ? (__u64)size / sizeof(*open->branches) : 0;

	open->kind = KIND_OPEN;
	open->cookie = bpf_ustack_request();
	bpf_probe_read_user_str(open->path, sizeof(open->path), arguments->path);
	bpf_ringbuf_submit(open, 0);
	return 1;
}

SEC("raw_tp/ustack_stack")
int on_stack(struct bpf_raw_tracepoint_args *event)
{
	struct stack_record *stack = reserve(sizeof(*stack));

	if (!stack)
		return 0;

	stack->kind = KIND_STACK;
	stack->cookie = event->args[0];
	stack->end = event->args[1] > MAX_FRAMES ? USTACK_END_DEPTH : event->args[2];
	stack->nr = bpf_ustack_read(stack->cookie, 0, sizeof(*stack->frames), stack->frames,
				    sizeof(stack->frames));
	bpf_ringbuf_submit(stack, 0);
	return 0;
}
