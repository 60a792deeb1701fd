// SPDX-License-Identifier: GPL-2.0
/* Calls each kfunc of the released header, when one thread calls getpgid(). */
#include <linux/bpf.h>
#include <linux/ustack_bpf.h>

#define MAX_FRAMES 32

char LICENSE[] SEC("license") = "GPL";

__u32 traced_tid;
__u64 requested;

/* The arguments of ustack_stack, and what was read then. */
__u64 cookie, nr, end, addresses[MAX_FRAMES];
int nr_delivered;
struct ustack_frame delivered[MAX_FRAMES];

struct ustack_bpf_walk walk;
int nr_walked;
struct ustack_frame walked[MAX_FRAMES];

static __always_inline int is_traced(void)
{
	return (__u32)bpf_get_current_pid_tgid() == traced_tid;
}

SEC("fentry.s/" SYSCALL_PREFIX "sys_getpgid")
int on_call(void *context)
{
	if (!is_traced())
		return 0;
	requested = bpf_ustack_request();
	walk.frame_size = sizeof(*walked);
	nr_walked = bpf_ustack_walk(&walk, sizeof(walk), walked, sizeof(walked));
	return 0;
}

SEC("raw_tp/ustack_stack")
int on_stack(struct bpf_raw_tracepoint_args *event)
{
	const __u64 count = event->args[1];

	if (!is_traced() || count > MAX_FRAMES)
		return 0;
	cookie = event->args[0];
	nr = count;
	end = event->args[2];
	bpf_probe_read_kernel(addresses, count * sizeof(*addresses), (void *)event->args[3]);
	nr_delivered = bpf_ustack_read(cookie, 0, sizeof(*delivered), delivered, sizeof(delivered));
	return 0;
}
