// SPDX-License-Identifier: GPL-2.0
/* Takes the ID of each stack of getpgid() and execve(), in one process. */
#include <linux/bpf.h>

#define USTACK_STACKID_DEPTH	40
#include <linux/ustack_stackid.h>

char LICENSE[] SEC("license") = "GPL";

USTACK_DEFINE_STACK_MAP(stacks, 4);

__u32 traced_pid;
__s64 last_id;

static __always_inline int is_traced(void)
{
	return bpf_get_current_pid_tgid() >> 32 == traced_pid;
}

static __always_inline int request(void)
{
	if (is_traced())
		bpf_ustack_request();
	return 1;
}

SEC("tracepoint/syscalls/sys_enter_getpgid") int in_getpgid(void *ctx) { return request(); }
SEC("tracepoint/syscalls/sys_enter_execve") int in_execve(void *ctx) { return request(); }

SEC("raw_tp/ustack_stack")
int on_stack(__u64 *event)
{
	if (is_traced())
		last_id = ustack_get_stackid(&stacks, event[0], event[1], event[2]);
	return 0;
}
