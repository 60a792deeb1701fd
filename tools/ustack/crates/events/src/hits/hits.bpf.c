// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Hits of a tracepoint or a kprobe. */
#include <recorder.h>

DEFINE_EMPTY_JUMPS(tracepoint_jumps);

SEC("tracepoint")
int on_tracepoint(void *ctx)
{
	use_task_stack(ctx, &tracepoint_jumps);
	count_hit(ctx, true);
	return 1;
}

SEC("kprobe")
int on_kprobe(void *ctx)
{
	count_hit(ctx, true);
	return 1;
}
