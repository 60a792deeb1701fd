// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Calls of a function in a program or a library. */
#include "../uprobes/uprobes.h"

DEFINE_EMPTY_JUMPS(uprobe_jumps);

SEC("uprobe.s")
int on_uprobe(void *ctx)
{
	use_task_stack(ctx, &uprobe_jumps);
	take_probed_sample(&(struct measure){ .weight = 1 });
	return 0;
}
