// SPDX-License-Identifier: GPL-2.0
/*
 * Where the kernel calls ustack: exec, exit, signals, reclaim and two files.
 */
#define pr_fmt(fmt) KBUILD_MODNAME ": " fmt

#include <linux/binfmts.h>
#include <linux/debugfs.h>
#include <linux/miscdevice.h>
#include <linux/module.h>
#include <linux/sched/signal.h>
#include <linux/shrinker.h>
#include <linux/tracepoint.h>

#include "glue.h"

/* Claims no program, but is asked about each while it may still sleep. */
static int before_exec(struct linux_binprm *bprm)
{
	ustack_rust_before_exec(current);
	return -ENOEXEC;
}

static struct linux_binfmt exec_watcher = {
	.module		= THIS_MODULE,
	.load_binary	= before_exec,
};

static void on_exec(void *data, struct task_struct *task, struct linux_binprm *bprm)
{
	ustack_rust_exec(task);
}

static void on_exit(void *data, struct task_struct *task, bool group_dead)
{
	ustack_rust_exit(task);
}

static void on_signal(void *data, int sig, struct kernel_siginfo *info,
		      struct k_sigaction *action)
{
	if (action->sa.sa_handler != SIG_DFL && action->sa.sa_handler != SIG_IGN)
		ustack_rust_signal(current);
}

/* The tracepoints are not exported, so they are found by name. */
static struct probe {
	const char		*name;
	void			*func;
	struct tracepoint	*tracepoint;
	bool			attached;
} probes[] = {
	{ "sched_prepare_exec", on_exec },
	{ "sched_process_exit", on_exit },
	{ "signal_deliver", on_signal },
};

#define for_each_probe(probe) \
	for (struct probe *(probe) = probes; (probe) < probes + ARRAY_SIZE(probes); (probe)++)

static void match_tracepoint(struct tracepoint *tracepoint, void *data)
{
	for_each_probe(probe)
		if (!strcmp(tracepoint->name, probe->name))
			probe->tracepoint = tracepoint;
}

static int attach_probes(void)
{
	for_each_kernel_tracepoint(match_tracepoint, NULL);

	for_each_probe(probe) {
		int err = -ENOENT;

		/* Last, after any tracer that requests from the same event. */
		if (probe->tracepoint)
			err = tracepoint_probe_register_prio(probe->tracepoint, probe->func,
							     NULL, INT_MIN);
		if (err) {
			pr_err("cannot attach to the tracepoint %s: %d\n", probe->name, err);
			return err;
		}
		probe->attached = true;
	}
	return 0;
}

static void detach_probes(void)
{
	for_each_probe(probe)
		if (probe->attached)
			tracepoint_probe_unregister(probe->tracepoint, probe->func, NULL);
	tracepoint_synchronize_unregister();
}

/* Rust's debugfs files have no owner, and its misc devices no mode. */
DEFINE_SHOW_ATTRIBUTE(ustack_rust_stats);

static const struct file_operations device_fops = {
	.owner		= THIS_MODULE,
	.unlocked_ioctl	= ustack_rust_ioctl,
	.compat_ioctl	= compat_ptr_ioctl,
};

static struct miscdevice device = {
	.minor	= MISC_DYNAMIC_MINOR,
	.name	= "ustack",
	.fops	= &device_fops,
	.mode	= 0666,
};

static struct shrinker *shrinker;
static struct dentry *folder;

int ustack_glue_hooks_register(void)
{
	int err;

	shrinker = shrinker_alloc(0, "ustack");
	if (!shrinker)
		return -ENOMEM;
	shrinker->count_objects = ustack_rust_cache_count;
	shrinker->scan_objects = ustack_rust_cache_scan;
	shrinker_register(shrinker);

	err = attach_probes() ?: misc_register(&device);
	if (err) {
		detach_probes();
		shrinker_free(shrinker);
		return err;
	}

	/* Nothing can fail now, so these may take references to the module. */
	folder = debugfs_create_dir("ustack", NULL);
	debugfs_create_file("stats", 0444, folder, NULL, &ustack_rust_stats_fops);
	insert_binfmt(&exec_watcher);
	return 0;
}

void ustack_glue_hooks_unregister(void)
{
	unregister_binfmt(&exec_watcher);
	debugfs_remove(folder);
	misc_deregister(&device);
	detach_probes();
	shrinker_free(shrinker);
}
