/* SPDX-License-Identifier: GPL-2.0 OR MIT */
#ifndef USTACK_RING_H
#define USTACK_RING_H

/* The ring of records, and small helpers. The runtimes' programs include this too. */
#define bpf_task_work bpf_task_work_of_the_header	/* task_work.h has its own */
#include <linux/bpf.h>
#undef bpf_task_work
#include <bpf/bpf_helpers.h>
#include <bpf/bpf_core_read.h>
#include <linux/ustack_stackid.h>

#include "arch/arch.h"
#include "kernel.h"
#include "wire.h"

/* Not const: the tool sets it before loading, and then the verifier takes it as constant. */
struct config config SEC(".rodata.config");

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
} ring SEC(".maps");

void bpf_rcu_read_lock(void) __ksym;
void bpf_rcu_read_unlock(void) __ksym;
void bpf_preempt_disable(void) __ksym;
void bpf_preempt_enable(void) __ksym;

/*
 * The kernel gives a program one stack for each CPU, even if tasks can be preempted
 * in it and so overwrite each other's variables. It leaves a program that has a tail
 * call on the task's stack. So each program that can be preempted begins with
 * use_task_stack(), a tail call into an empty array. Such an array serves one kind
 * of program only, so each program defines its own.
 */
#define DEFINE_EMPTY_JUMPS(name)				\
	struct {						\
		__uint(type, BPF_MAP_TYPE_PROG_ARRAY);		\
		__uint(max_entries, 1);				\
		__type(key, __u32);				\
		__type(value, __u32);				\
	} name SEC(".maps")

#define use_task_stack(ctx, jumps)	bpf_tail_call(ctx, jumps, 0)

/* Always 0, which the verifier cannot know. */
__u32 unknown_zero;

/* A loop of at most @limit rounds. The verifier is far quicker with it than with a plain one. */
#define for_at_most(round, limit)	__ustack_for(round, unknown_zero, limit)

/* The smaller of the two, in a way that the verifier follows. */
static __always_inline __u64 at_most(__u64 value, __u64 limit)
{
	barrier_var(value);
	return value < limit ? value : limit;
}

static __always_inline void *this_cpu(void *map)
{
	__u32 zero = 0;

	return bpf_map_lookup_elem(map, &zero);
}

static __always_inline struct pt_regs *user_regs(struct task_struct *task)
{
	return (struct pt_regs *)bpf_task_pt_regs(task);
}

/* A number that the verifier does not take for a pointer. */
static __always_inline __u64 address_of(void *pointer)
{
	__u64 address;

	bpf_probe_read_kernel(&address, sizeof(address), &pointer);
	return address;
}

static __always_inline __u64 mix(__u64 hash, __u64 word)
{
	hash = (hash ^ word) * 0x9e3779b97f4a7c15;
	return hash ^ (hash >> 32);
}

/* The number that a task knows itself by. */
static __always_inline __u32 own_id(struct pid *pid)
{
	struct upid *own = &pid->numbers[BPF_CORE_READ(pid, level)];

	return BPF_CORE_READ(own, nr);
}

/* The tool polls, so that waking it does not become the workload. */
static __always_inline __u64 wakeup(void)
{
	if (bpf_ringbuf_query(&ring, BPF_RB_AVAIL_DATA) < config.wake_at)
		return BPF_RB_NO_WAKEUP;
	return BPF_RB_FORCE_WAKEUP;
}

#endif /* USTACK_RING_H */
