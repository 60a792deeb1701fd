// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Tells the tool which build of record.bpf.c to load. */
#include <linux/types.h>
#include <linux/ustack_bpf.h>

char LICENSE[] SEC("license") = "Dual MIT/GPL";

SEC("syscall")
int can_defer(void *ctx)
{
	return !!bpf_ustack_request();
}
