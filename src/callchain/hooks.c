// SPDX-License-Identifier: GPL-2.0
/*
 * Has ftrace show this module the calls of two kernel functions:
 *
 *   perf_callchain_user()	is skipped if main.rs has given the stack
 *   perf_event_mmap()		is called for each new mapping, and runs as ever
 *
 * Neither callback sleeps, so ftrace can wait for both when the module goes.
 */
#define pr_fmt(fmt) "ustack_callchain: " fmt

#include <linux/mm.h>
#include <linux/module.h>
#include <linux/perf_event.h>
#include <linux/ustack.h>

#include "../bridge/replace.h"
#include "hooks.h"

static bool no_guess;
module_param(no_guess, bool, 0644);
MODULE_PARM_DESC(no_guess, "End stacks before the first guessed frame (default: N)");

static notrace void do_nothing(void)
{
}

static notrace bool is_32_bit(struct pt_regs *regs)
{
#ifdef CONFIG_ARM64
	return compat_user_mode(regs);
#else
	return !user_64bit_mode(regs);
#endif
}

static void notrace on_callchain(unsigned long ip, unsigned long parent_ip,
				 struct ftrace_ops *ops, struct ftrace_regs *regs)
{
	struct perf_callchain_entry_ctx *chain = (void *)ftrace_regs_get_argument(regs, 0);
	struct perf_callchain_entry *entry = chain->entry;
	bool may_guess = !READ_ONCE(no_guess), is_cut = false;
	size_t nr;

	/* A sample of a virtual machine has no stack in this process. */
	if (current->flags & PF_VCPU || chain->contexts_maxed || chain->nr >= chain->max_stack)
		return;

	nr = ustack_callchain_walk(&entry->ip[entry->nr], chain->max_stack - chain->nr, !may_guess,
				   &is_cut);
	/* Unwinding 32-bit frames is expensive, so the kernel's walk may get further. */
	if (is_cut && may_guess && is_32_bit((void *)ftrace_regs_get_argument(regs, 1)))
		return;
	entry->nr += nr;
	chain->nr += nr;
	/* Where no walk could be made, the kernel's own guess is left to run. */
	if (nr || !may_guess)
		ftrace_regs_set_instruction_pointer(regs, (unsigned long)do_nothing);
}

static struct ftrace_ops callchain_ops = {
	.func	= on_callchain,
	.flags	= FTRACE_OPS_FL_IPMODIFY | FTRACE_OPS_FL_PERMANENT,
};

static void notrace on_mmap(unsigned long ip, unsigned long parent_ip,
			    struct ftrace_ops *ops, struct ftrace_regs *regs)
{
	struct vm_area_struct *vma = (void *)ftrace_regs_get_argument(regs, 0);

	if (vma->vm_flags & VM_EXEC)
		ustack_prepare_mapping(vma);
}

static struct ftrace_ops mmap_ops = {
	.func	= on_mmap,
	.flags	= FTRACE_OPS_FL_PERMANENT,
};

/* The module's lock for parameters covers these. */
static bool early = true, is_attached;

/* Sets both, and starts or stops early work, which runs while both are true. */
static int set_state(bool new_early, bool new_attached)
{
	bool was_on = early && is_attached, is_on = new_early && new_attached;

	if (is_on && !was_on) {
		int error = replace_function(&mmap_ops, "perf_event_mmap");

		if (error)
			return error;
		ustack_prepare_start();
	} else if (was_on && !is_on) {
		restore_function(&mmap_ops);
		ustack_prepare_stop();
	}
	early = new_early;
	is_attached = new_attached;
	return 0;
}

static int set_early(const char *text, const struct kernel_param *param)
{
	bool wanted;

	return kstrtobool(text ?: "1", &wanted) ?: set_state(wanted, is_attached);
}

static const struct kernel_param_ops early_ops = {
	.flags	= KERNEL_PARAM_OPS_FL_NOARG,
	.set	= set_early,
	.get	= param_get_bool,
};

module_param_cb(early, &early_ops, &early, 0644);
MODULE_PARM_DESC(early, "Compile the tables of programs before they are traced (default: Y)");

int ustack_callchain_attach(void)
{
	int error = replace_function(&callchain_ops, "perf_callchain_user");

	if (error)
		return error;

	kernel_param_lock(THIS_MODULE);
	error = set_state(early, true);
	kernel_param_unlock(THIS_MODULE);

	if (error)
		restore_function(&callchain_ops);
	return error;
}

void ustack_callchain_detach(void)
{
	kernel_param_lock(THIS_MODULE);
	set_state(early, false);
	kernel_param_unlock(THIS_MODULE);

	restore_function(&callchain_ops);
}
