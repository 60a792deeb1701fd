// SPDX-License-Identifier: GPL-2.0
/*
 * Sends the kernel's calls of unwind_user() to main.rs.
 *
 * A task that was sent here must find the module's text until it has left:
 *
 *   on its way in and out	it does not sleep, so Tasks RCU waits for it
 *   in a walk			it is a reader of @walkers
 *   in a walk that may wait	it also pins the module, since that may take for
 *				ever and rmmod must fail rather than hang
 *
 * So the usual walk writes to nothing that CPUs share.
 */
#define pr_fmt(fmt) "ustack_perf: " fmt

#include <linux/module.h>
#include <linux/rcupdate.h>
#include <linux/srcu.h>
#include <linux/unwind_user.h>

#include "../bridge/replace.h"
#include "redirect.h"

static bool no_guess;
module_param(no_guess, bool, 0644);
MODULE_PARM_DESC(no_guess, "End perf's stacks before the first guessed frame (default: N)");

DEFINE_STATIC_SRCU_FAST(walkers);

static int replacement(struct unwind_stacktrace *trace, unsigned int max_entries)
{
	guard(srcu_fast)(&walkers);

	trace->nr = ustack_perf_walk(trace->entries, max_entries, READ_ONCE(no_guess));
	return 0;
}
static_assert(__same_type(replacement, unwind_user));

DEFINE_REPLACEMENT(replacement_ops, replacement);

int ustack_perf_attach(void)
{
	return replace_function(&replacement_ops, "unwind_user");
}

void ustack_perf_detach(void)
{
	restore_function(&replacement_ops);
	synchronize_srcu(&walkers);
	synchronize_rcu_tasks();
}

bool ustack_perf_pin(void)
{
	return try_module_get(THIS_MODULE);
}

void ustack_perf_unpin(void)
{
	module_put(THIS_MODULE);
}
