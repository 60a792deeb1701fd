// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Sends each fsync() of one process with a cookie, and later the stack that has that cookie. */
#include <linux/bpf.h>
#include <linux/ustack_stackid.h>

#include "wire.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

__u32 traced_pid SEC(".data.pid");

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, 1 << 20);
} ring SEC(".maps");

struct stack {
	struct record			record;
	struct ustack_basic_frame	frames[MAX_FRAMES];
};

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct stack);
} stacks SEC(".maps");

SEC("tracepoint/syscalls/sys_enter_fsync")
int on_fsync(__u64 *event)
{
	__u64 ids = bpf_get_current_pid_tgid();
	/* The arguments follow the common fields and the number of the call. */
	struct record call = { .tid = ids, .fd = event[2] };

	if (ids >> 32 == traced_pid) {
		call.cookie = bpf_ustack_request();
		bpf_ringbuf_output(&ring, &call, sizeof(call), 0);
	}
	/* 0 would hide the event from other tracers. */
	return 1;
}

SEC("raw_tp/ustack_stack")
int on_stack(__u64 *event)
{
	__u64 ids = bpf_get_current_pid_tgid(), nr;
	__u32 zero = 0;
	struct stack *stack = bpf_map_lookup_elem(&stacks, &zero);

	if (!stack || ids >> 32 != traced_pid)
		return 0;
	stack->record = (struct record){
		.cookie = event[0],
		.tid = ids,
		.is_stack = 1,
		.end = event[1] > MAX_FRAMES ? USTACK_END_DEPTH : event[2],
	};
	nr = bpf_ustack_read(event[0], 0, sizeof(*stack->frames), stack->frames,
			     sizeof(stack->frames));
	if (nr <= MAX_FRAMES)
		bpf_ringbuf_output(&ring, stack, sizeof(stack->record) + nr * sizeof(*stack->frames), 0);
	return 0;
}
