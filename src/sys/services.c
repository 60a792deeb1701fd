// SPDX-License-Identifier: GPL-2.0
/*
 * Parameters, per-CPU data, memory and background work.
 */
#include <linux/irq_work.h>
#include <linux/mm.h>
#include <linux/module.h>
#include <linux/percpu.h>
#include <linux/rcupdate.h>
#include <linux/sched/signal.h>
#include <linux/sizes.h>
#include <linux/slab.h>
#include <linux/vmalloc.h>
#include <linux/workqueue.h>

#include "glue.h"

unsigned int ustack_max_depth = 1024;
unsigned int ustack_cache_limit_kb;
unsigned int ustack_background_ms = 20000;

static int set_max_depth(const char *text, const struct kernel_param *param)
{
	return param_set_uint_minmax(text, param, 1, USTACK_DEPTH_LIMIT);
}

static int set_cache_limit(const char *text, const struct kernel_param *param)
{
	int err = param_set_uint_minmax(text, param, SZ_256, SZ_1M);

	if (!err && THIS_MODULE->state == MODULE_STATE_LIVE)
		ustack_glue_schedule_upkeep();
	return err;
}

static int refuse_to_set(const char *text, const struct kernel_param *param)
{
	return -EPERM;
}

static bool can_defer = __is_defined(USTACK_CAN_DEFER);

static const struct kernel_param_ops can_defer_ops = {
	.set = refuse_to_set,
	.get = param_get_bool,
};

static const struct kernel_param_ops max_depth_ops = {
	.set = set_max_depth,
	.get = param_get_uint,
};

static const struct kernel_param_ops cache_limit_ops = {
	.set = set_cache_limit,
	.get = param_get_uint,
};

module_param_cb(can_defer, &can_defer_ops, &can_defer, 0444);
MODULE_PARM_DESC(can_defer, "Whether this kernel allows deferred requests (read-only)");
module_param_cb(max_depth, &max_depth_ops, &ustack_max_depth, 0644);
MODULE_PARM_DESC(max_depth, "The most frames in one walk, 1 to 65536 (default 1024)");
module_param_cb(cache_limit_kb, &cache_limit_ops, &ustack_cache_limit_kb, 0644);
MODULE_PARM_DESC(cache_limit_kb,
		 "The cache's size in KiB, 256 to 1048576 (default 1/64 of memory, 16384 to 262144)");
module_param_named(background_ms, ustack_background_ms, uint, 0644);
MODULE_PARM_DESC(background_ms,
		 "The compiling in the background that one user may cause at once (default 20000)");

void ustack_glue_default_parameters(void)
{
	unsigned long memory_kb = totalram_pages() << (PAGE_SHIFT - 10);

	cmpxchg(&ustack_cache_limit_kb, 0, clamp(memory_kb / 64, SZ_16K, SZ_256K));
}

bool ustack_glue_cpu_online(u32 cpu)
{
	return cpu_online(cpu);
}

static DEFINE_PER_CPU(u64[USTACK_COUNTERS], counters);
static DEFINE_PER_CPU(u32, cookie_count);
static DEFINE_PER_CPU(void *, idle_workspace);
static DEFINE_PER_CPU(bool, allocating);

void notrace ustack_glue_count(unsigned int counter, u64 amount)
{
	this_cpu_add(counters[counter % USTACK_COUNTERS], amount);
}

void notrace ustack_glue_count_walk(u64 hits, unsigned int method, u64 frames, unsigned int end)
{
	this_cpu_inc(counters[USTACK_COUNTER_WALKS]);
	this_cpu_inc(counters[USTACK_COUNTER_FIRST_FRAMES]);
	this_cpu_add(counters[USTACK_COUNTER_CACHE_HITS], hits);
	this_cpu_add(counters[method % USTACK_COUNTERS], frames);
	this_cpu_inc(counters[end % USTACK_COUNTERS]);
}

u64 ustack_glue_count_sum(unsigned int counter)
{
	u64 sum = 0;
	int cpu;

	for_each_possible_cpu(cpu)
		sum += READ_ONCE(per_cpu(counters[counter % USTACK_COUNTERS], cpu));
	return sum;
}

u32 notrace ustack_glue_next_cookie_count(void)
{
	return this_cpu_add_return(cookie_count, 2);
}

u32 notrace ustack_glue_cpu(void)
{
	return raw_smp_processor_id();
}

/* A task that has slept since an earlier load still has that load's cookie. */
void ustack_glue_start_cookie_counts(void)
{
#ifdef CONFIG_UNWIND_USER
	struct task_struct *process, *thread;
	u32 highest = 0;
	int cpu;

	guard(rcu)();
	for_each_process_thread(process, thread) {
		u32 count = READ_ONCE(thread->unwind_info.id.cnt);

		if (!(count & 1))
			highest = max(highest, count);
	}
	for_each_possible_cpu(cpu)
		per_cpu(cookie_count, cpu) = highest;
#endif
}

void notrace *ustack_glue_swap_workspace(void *workspace)
{
	return this_cpu_xchg(idle_workspace, workspace);
}

bool ustack_glue_stock_workspace(void *workspace)
{
	int cpu;

	for_each_online_cpu(cpu)
		if (!cmpxchg(per_cpu_ptr(&idle_workspace, cpu), NULL, workspace))
			return true;
	return false;
}

void *ustack_glue_drain_workspace(void)
{
	int cpu;

	for_each_possible_cpu(cpu) {
		void *workspace = xchg(per_cpu_ptr(&idle_workspace, cpu), NULL);

		if (workspace)
			return workspace;
	}
	return NULL;
}

void notrace *ustack_glue_alloc_nolock(size_t size)
{
	void *memory;

	/* The allocator's own trace events may make a request. */
	if (this_cpu_xchg(allocating, true))
		return NULL;
	memory = kmalloc_nolock(size, __GFP_ZERO, NUMA_NO_NODE);
	this_cpu_write(allocating, false);

	return memory;
}

void ustack_glue_free_rcu(void *object)
{
	struct { struct rcu_head rcu; } *start = object;

	kfree_rcu(start, rcu);
}

void ustack_glue_call_rcu(struct callback_head *head, rcu_callback_t func)
{
	call_rcu_hurry(head, func);
}

void *ustack_glue_alloc_zeroed(size_t size, bool may_sleep)
{
	/* This is for a cache, which is not worth the OOM killer. */
	gfp_t gfp = __GFP_ZERO | __GFP_NOWARN | __GFP_NORETRY;

	if (!may_sleep)
		return is_power_of_2(size) ? kmalloc(size, gfp | GFP_NOWAIT) : NULL;
	if (is_power_of_2(size))
		return kvmalloc(size, gfp | GFP_KERNEL);
	return __vmalloc(size, gfp | GFP_KERNEL);
}

void ustack_glue_free_anywhere(const void *memory)
{
	kvfree_atomic(memory);
}

bool ustack_glue_module_get(void)
{
	return try_module_get(THIS_MODULE);
}

void ustack_glue_module_put(void)
{
	module_put(THIS_MODULE);
}

/*
 * Task work holds the module only where it means to sleep, and unloading waits
 * until every task has slept once. Where any spinlock may sleep, that would
 * free code which a task is still in.
 */
#ifdef CONFIG_PREEMPT_RT
#error "ustack does not support CONFIG_PREEMPT_RT"
#endif

void ustack_glue_wait_for_tasks(void)
{
	synchronize_rcu_tasks();
}

/* The interrupt is all that is wanted: its return runs task work. */
static void do_nothing(struct irq_work *work)
{
}

static DEFINE_PER_CPU(struct irq_work, self_interrupt) = IRQ_WORK_INIT_HARD(do_nothing);

void notrace ustack_glue_interrupt_self(void)
{
	irq_work_queue(this_cpu_ptr(&self_interrupt));
}

static DECLARE_WORK(upkeep_work, ustack_rust_upkeep);

static void queue_upkeep(struct irq_work *work)
{
	schedule_work(&upkeep_work);
}

static DEFINE_IRQ_WORK(upkeep_irq_work, queue_upkeep);

void notrace ustack_glue_schedule_upkeep(void)
{
	irq_work_queue(&upkeep_irq_work);
}

static void background(struct work_struct *work)
{
	int usecs = ustack_rust_background();

	if (usecs >= 0)
		queue_delayed_work(system_dfl_wq, to_delayed_work(work), usecs_to_jiffies(usecs));
}

static DECLARE_DELAYED_WORK(background_work, background);

static void queue_background(struct irq_work *work)
{
	mod_delayed_work(system_dfl_wq, &background_work, 0);
}

static DEFINE_IRQ_WORK(background_irq_work, queue_background);

void ustack_glue_wake_background(void)
{
	irq_work_queue(&background_irq_work);
}

void ustack_glue_stop_work(void)
{
	int cpu;

	/* A write to a parameter may have seen the module live. */
	kernel_param_lock(THIS_MODULE);
	kernel_param_unlock(THIS_MODULE);

	for_each_possible_cpu(cpu)
		irq_work_sync(per_cpu_ptr(&self_interrupt, cpu));
	irq_work_sync(&upkeep_irq_work);
	disable_work_sync(&upkeep_work);
	irq_work_sync(&background_irq_work);
	disable_delayed_work_sync(&background_work);
}
