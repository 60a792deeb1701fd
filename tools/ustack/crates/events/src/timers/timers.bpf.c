// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Events that a perf event on each CPU counts: time, and page faults. */
#define HAS_STACK_IDS	0
#include <recorder.h>

SEC("perf_event")
int on_timer(struct pt_regs *regs)
{
	/* The context begins with the registers. Only kernel addresses are negative. */
	count_hit(regs, (__s64)REGS_IP(regs) < 0);
	return 0;
}

/* Moves whenever a CPU takes a step towards being online or offline. */
__u64 hotplug_steps SEC(".data.hotplug");

SEC("raw_tp/cpuhp_exit")
int on_hotplug(void *ctx)
{
	__sync_fetch_and_add(&hotplug_steps, 1);
	/* If the ring is full, the tool is awake. */
	call_for_attention();
	return 0;
}
