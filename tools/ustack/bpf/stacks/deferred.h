/* SPDX-License-Identifier: GPL-2.0 OR MIT */
#ifndef USTACK_STACKS_DEFERRED_H
#define USTACK_STACKS_DEFERRED_H

/* Stacks that the module delivers on a task's way back to user space. */
#include "../tasks.h"
#include "send.h"

/* Asks for the current task's stack. Only a runtime's process pays for stack pointers. */
static __always_inline __u64 request_stack(void)
{
	bool wanted = may_have_runtime(bpf_get_current_task_btf());

	return bpf_ustack_request_with(wanted ? USTACK_STACK_POINTERS : 0);
}

/* The same, for a sleepable program on a uprobe. */
static __always_inline __u64 request_probed_stack(void)
{
	__u64 cookie;

	bpf_rcu_read_lock();
	cookie = request_stack();
	bpf_rcu_read_unlock();
	return cookie;
}

/* Sends stacks that others asked for too: a sample may yet get the same cookie. */
SEC("raw_tp/ustack_stack")
int BPF_PROG(on_stack, __u64 cookie, __u32 nr, __u32 end)
{
	if (is_traced(bpf_get_current_task_btf()))
		send_stack(cookie, nr, end);
	return 0;
}

#endif /* USTACK_STACKS_DEFERRED_H */
