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

#include <linux/kprobes.h>
#include <linux/module.h>
#include <linux/rcupdate.h>
#include <linux/srcu.h>
#include <linux/unwind_user.h>

#include "redirect.h"

static bool no_guess;
module_param(no_guess, bool, 0644);
MODULE_PARM_DESC(no_guess, "End perf's stacks before the first guessed frame (default: N)");

DEFINE_STATIC_SRCU(walkers);

static int replacement(struct unwind_stacktrace *trace, unsigned int max_entries)
{
	guard(srcu)(&walkers);

	trace->nr = ustack_perf_walk(trace->entries, max_entries, READ_ONCE(no_guess));
	return 0;
}
static_assert(__same_type(replacement, unwind_user));

static int redirect(struct kprobe *probe, struct pt_regs *regs)
{
	instruction_pointer_set(regs, (unsigned long)replacement);
	return 1;
}

/* Without a post handler the probe may become a jump, which ignores the new address. */
static void stay_unoptimised(struct kprobe *probe, struct pt_regs *regs, unsigned long flags)
{
}

static struct kprobe unwind_user_probe = {
	.symbol_name	= "unwind_user",
	.pre_handler	= redirect,
	.post_handler	= stay_unoptimised,
};

static bool canary_hit;

static int on_canary(struct kprobe *probe, struct pt_regs *regs)
{
	WRITE_ONCE(canary_hit, true);
	return 0;
}

static noinline bool canary(void)
{
	return READ_ONCE(canary_hit);
}

/* Registering a probe succeeds even while none fires, so try one on ourselves. */
static int check_that_probes_fire(void)
{
	static struct kprobe probe = { .addr = (void *)canary, .pre_handler = on_canary };
	int error = register_kprobe(&probe);

	if (error) {
		pr_err("cannot use kprobes: %pe\n", ERR_PTR(error));
		return error;
	}
	if (!canary()) {
		pr_err("kprobes are switched off: see kprobes/enabled in debugfs, and kernel.ftrace_enabled\n");
		error = -EOPNOTSUPP;
	}
	unregister_kprobe(&probe);
	return error;
}

int ustack_perf_attach(void)
{
	int error = check_that_probes_fire();

	if (error)
		return error;

	error = register_kprobe(&unwind_user_probe);
	if (error == -ENOENT)
		pr_err("this kernel has no unwind_user() to replace\n");
	else if (error == -EBUSY)
		pr_err("a live patch or another probe already replaces unwind_user()\n");
	else if (error)
		pr_err("cannot probe unwind_user(): %pe\n", ERR_PTR(error));
	return error;
}

void ustack_perf_detach(void)
{
	unregister_kprobe(&unwind_user_probe);
	synchronize_rcu_tasks();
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
