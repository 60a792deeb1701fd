/* SPDX-License-Identifier: GPL-2.0 OR MIT */
#ifndef USTACK_STACKS_RUNTIMES_H
#define USTACK_STACKS_RUNTIMES_H

/*
 * Offering a stack to the runtimes' programs.
 *
 * Each runtime has a slot, which is an empty function here. Once a process has that
 * runtime, the tool loads its program in place of that function, with freplace.
 */
#include "../tasks.h"
#include "delivery.h"

struct runtime_counts runtime_counts SEC(".data.runtimes");

/*
 * Weak, so that the compiler assumes nothing about what the function does. The kernel
 * lets a replacement call bpf_dynptr_write() only if the original has such a call.
 */
#define DEFINE_SLOT(slot)								\
	__weak __noinline int runtime_##slot(struct delivery *delivery __arg_nonnull)	\
	{										\
		if (config.never)							\
			bpf_dynptr_write(NULL, 0, NULL, 0, 0);				\
		return 0;								\
	}

DEFINE_SLOT(0)
DEFINE_SLOT(1)
DEFINE_SLOT(2)
DEFINE_SLOT(3)
DEFINE_SLOT(4)
DEFINE_SLOT(5)

static __always_inline void offer_to(int slot, struct delivery *delivery)
{
	_Static_assert(NR_RUNTIME_SLOTS == 6, "each slot needs its function");

	delivery->sample.runtime = slot;
	if (slot == 0)
		runtime_0(delivery);
	else if (slot == 1)
		runtime_1(delivery);
	else if (slot == 2)
		runtime_2(delivery);
	else if (slot == 3)
		runtime_3(delivery);
	else if (slot == 4)
		runtime_4(delivery);
	else
		runtime_5(delivery);
}

/* Changes whenever a process that had no runtime may have got one. */
static __always_inline __u64 native_stamp(struct task_struct *task)
{
	return mix(mix(runtime_counts.files, task->self_exec_id), task->mm->exec_vm);
}

/* Only the stacks of such a thread need their stack pointers. @thread may be NULL. */
static __always_inline bool may_have_runtime(struct task_struct *task, struct thread *thread)
{
	return runtime_counts.files && (!thread || thread->native_stamp != native_stamp(task));
}

/*
 * Offers the current task's stack, with its stack pointers. The runtimes' programs
 * have one buffer for each CPU, so this runs with preemption off and is never nested.
 */
static __always_inline enum offer offer_to_runtimes(struct delivery *delivery,
						    struct thread *thread)
{
	__u64 stamp = native_stamp(bpf_get_current_task_btf());

	delivery->runtime_counts = runtime_counts;
	delivery->offer = OFFER_OTHER_PROCESS;
#pragma unroll
	for (int slot = 0; slot < NR_RUNTIME_SLOTS; slot++) {
		offer_to(slot, delivery);
		if (delivery->offer != OFFER_OTHER_PROCESS)
			return delivery->offer;
	}
	if (thread)
		thread->native_stamp = stamp;
	return OFFER_OTHER_PROCESS;
}

#endif /* USTACK_STACKS_RUNTIMES_H */
