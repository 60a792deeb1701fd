/* SPDX-License-Identifier: (GPL-2.0 WITH Linux-syscall-note) OR MIT */
#ifndef _UAPI_LINUX_USTACK_STACKID_H
#define _UAPI_LINUX_USTACK_STACKID_H

/*
 * IDs for stacks that repeat, as bpf_get_stackid() gives for the kernel's own walk.
 *
 *	USTACK_DEFINE_STACK_MAP(stacks, 4096);
 *
 *	SEC("raw_tp/ustack_stack")
 *	int BPF_PROG(on_stack, __u64 cookie, __u32 nr, __u32 end)
 *	{
 *		__s64 id = ustack_get_stackid(&stacks, cookie, nr, end);
 *		...
 *	}
 *
 * The map's keys are the IDs, and its values are of type struct ustack_stack.
 * Documentation/bpf.rst has more.
 */
#include <linux/ustack_bpf.h>

/* The most frames that a stack with an ID has, an even number. With 120, an entry fits 2 KiB. */
#ifndef USTACK_STACKID_DEPTH
#define USTACK_STACKID_DEPTH	120
#endif

/* The first %USTACK_FRAME_SIZE_BASIC bytes of a &struct ustack_frame. */
struct ustack_basic_frame {
	__u64	address;
	__u32	method;
	__u32	flags;
};

/**
 * struct ustack_stack_head - what tells two stacks apart, besides their frames
 * @start_time: when the process started, since its PID can be used again
 * @pid: the process, in the initial PID namespace
 * @exec_id: changes with each execve()
 * @mappings: changes whenever the process maps code
 * @nr: the number of frames
 * @end: an &enum ustack_end
 * @reserved: must be 0
 * @user: belongs to the tracer, and is not compared
 */
struct ustack_stack_head {
	__u64	start_time;
	__u32	pid;
	__u32	exec_id;
	__u32	mappings;
	__u32	nr;
	__u32	end;
	__u32	reserved;
	__u64	user;
};

/* Only the first @head.nr frames are valid. */
struct ustack_stack {
	struct ustack_stack_head	head;
	struct ustack_basic_frame	frames[USTACK_STACKID_DEPTH];
};

#ifdef __bpf__
#include <bpf/bpf_core_read.h>

#define USTACK_E2BIG	7
#define USTACK_ENOMEM	12
#define USTACK_EEXIST	17
#define USTACK_ESTALE	116

#define __USTACK_COUNTERS	4096

/*
 * Adds four words to a hash: a head, or two frames. Their high bits reach its low bits,
 * so that similar stacks do not collide.
 */
static __always_inline __u64 __ustack_mix(__u64 hash, const __u64 *words)
{
	for (int i = 0; i < 4; i++)
		hash = (hash + words[i]) * 0x61c88647;
	return hash ^ (hash >> 32);
}

/* Returns 0 if the four words are the same. */
static __always_inline __u64 __ustack_compare(const __u64 *a, const __u64 *b)
{
	return (a[0] ^ b[0]) | (a[1] ^ b[1]) | (a[2] ^ b[2]) | (a[3] ^ b[3]);
}

/* BPF's may_goto instruction. It is false only after a quarter of a second. */
static __always_inline int __ustack_may_go_on(void)
{
	asm volatile goto("1: .byte 0xe5, 0; .long ((%l[stop] - 1b - 8) / 8) & 0xffff; .short 0"
			  :::: stop);
	return 1;
stop:
	return 0;
}

/*
 * Counts @i from @zero up to @limit. If the verifier cannot know the value of @zero, it
 * goes through a few rounds only, and not through all as for a plain loop.
 */
#define __ustack_for(i, zero, limit) \
	for (__u64 i = (zero); __ustack_may_go_on() && ({ barrier_var(i); i < (limit); }); i++)

/**
 * ustack_store_stack() - find a stack in a map, or add it
 * @map: a hash map from __u64 to &struct ustack_stack
 * @stack: the stack. Its head says what tells it from others at the same addresses.
 *         The frame after its last is cleared.
 * @stored: set to the map's entry
 *
 * Return: As ustack_get_stackid().
 */
static __always_inline __s64 ustack_store_stack(void *map, struct ustack_stack *stack,
						struct ustack_stack **stored)
{
	const __u64 *words = (const __u64 *)stack;
	/* A round of a loop costs as much as a frame, so each takes two. */
	const __u64 (*pairs)[4] = (const void *)stack->frames, (*found_pairs)[4];
	__u64 nr = stack->head.nr, id, difference;
	struct ustack_stack *found;

	_Static_assert(USTACK_STACKID_DEPTH % 2 == 0, "USTACK_STACKID_DEPTH must be even");
	if (nr > USTACK_STACKID_DEPTH)
		return -USTACK_E2BIG;
	/* The compiler would otherwise test for equality, from which the verifier learns less. */
	barrier_var(nr);
	if (nr < USTACK_STACKID_DEPTH)
		stack->frames[nr] = (struct ustack_basic_frame){};
	nr = (nr + 1) / 2;

	id = __ustack_mix(0, words);
	__ustack_for(i, stack->head.reserved, nr)
		id = __ustack_mix(id, pairs[i]);
	id = id >> 1 ?: 1;

	found = bpf_map_lookup_elem(map, &id);
	if (!found) {
		bpf_map_update_elem(map, &id, stack, BPF_NOEXIST);
		found = bpf_map_lookup_elem(map, &id);
	}
	if (!found)
		return -USTACK_ENOMEM;

	found_pairs = (const void *)found->frames;
	difference = __ustack_compare(words, (const __u64 *)found);
	__ustack_for(i, stack->head.reserved, nr)
		difference |= __ustack_compare(pairs[i], found_pairs[i]);
	*stored = found;
	return difference ? -USTACK_EEXIST : id;
}

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

/* The fields of x86-64, and then those of arm64. */
struct pt_regs___ustack {
	unsigned long ip;
	unsigned long di;
	__u64 pc;
	__u64 regs[31];
};

struct vm_area_struct___ustack {
	unsigned long vm_flags;
};

struct task_struct___ustack {
	struct task_struct___ustack *group_leader;
	int tgid;
	__u64 self_exec_id;
	__u64 start_time;
};

#pragma clang attribute pop

static __always_inline int __ustack_count_mapping(struct pt_regs___ustack *regs, __u32 *counters)
{
	const unsigned long vm_exec = 0x4;
	struct vm_area_struct___ustack *vma;

	vma = (void *)(bpf_core_field_exists(regs->di) ? regs->di : regs->regs[0]);
	if (BPF_CORE_READ(vma, vm_flags) & vm_exec)
		__sync_fetch_and_add(&counters[(bpf_get_current_pid_tgid() >> 32) % __USTACK_COUNTERS], 1);
	/* 0 would hide the event from other tracers. */
	return 1;
}

static __always_inline __s64 __ustack_get_stackid(void *map, void *buffers, __u32 *counters,
						  __u64 cookie, __u32 nr, __u32 end)
{
	struct task_struct___ustack *task = (void *)bpf_get_current_task_btf();
	struct pt_regs___ustack *regs = (void *)bpf_task_pt_regs((void *)task);
	struct ustack_stack *stack, *stored;
	__u32 zero = 0, pid = task->tgid;
	int read;

	stack = bpf_map_lookup_elem(buffers, &zero);
	if (!stack)
		return -USTACK_ENOMEM;
	read = bpf_ustack_read(cookie, 0, sizeof(*stack->frames), stack->frames,
			       sizeof(stack->frames));
	if (read < 0)
		return read;
	if (nr && stack->frames[0].address != (bpf_core_field_exists(regs->ip) ? regs->ip : regs->pc))
		return -USTACK_ESTALE;

	stack->head = (struct ustack_stack_head){
		.start_time = task->group_leader->start_time,
		.pid = pid,
		.exec_id = task->self_exec_id,
		.mappings = counters[pid % __USTACK_COUNTERS],
		.nr = nr,
		.end = end,
	};
	return ustack_store_stack(map, stack, &stored);
}

/**
 * USTACK_DEFINE_STACK_MAP() - define the map for ustack_get_stackid(), once in an object
 * @name: the map's name
 * @entries: how many stacks it can hold
 *
 * It also defines the program NAME_on_mapping, which must be attached before the
 * first ID is taken. A skeleton's attach function does that.
 */
#define USTACK_DEFINE_STACK_MAP(name, entries)					\
	struct {								\
		__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);			\
		__uint(max_entries, 1);						\
		__type(key, __u32);						\
		__type(value, struct ustack_stack);				\
	} ustack_buffers SEC(".maps");						\
										\
	__u32 ustack_mappings[__USTACK_COUNTERS];				\
										\
	SEC("kprobe/perf_event_mmap")						\
	int name##_on_mapping(void *regs)					\
	{									\
		return __ustack_count_mapping(regs, ustack_mappings);		\
	}									\
										\
	struct {								\
		__uint(type, BPF_MAP_TYPE_HASH);				\
		__uint(map_flags, BPF_F_NO_PREALLOC);				\
		__uint(max_entries, entries);					\
		__type(key, __u64);						\
		__type(value, struct ustack_stack);				\
	} name SEC(".maps")

/**
 * ustack_get_stackid() - store the stack that is being delivered, and get its ID
 * @map: the map of USTACK_DEFINE_STACK_MAP()
 * @cookie: the first argument of ustack_stack
 * @nr: the second
 * @end: the third
 *
 * The same addresses get a new ID in another process, after execve() and after the
 * process has mapped new code, since they may then be in other functions. No entry
 * is ever replaced. After an error, bpf_ustack_read() still gives the frames.
 *
 * Context: A program attached to ustack_stack.
 * Return: An ID above 0; -E2BIG for more than %USTACK_STACKID_DEPTH frames; -ENOMEM
 * if the map is full; -EEXIST if another stack has the ID; -ESTALE if the task has
 * left the stack behind, as execve() does; -ENOENT as for bpf_ustack_read().
 */
#define ustack_get_stackid(map, cookie, nr, end) \
	__ustack_get_stackid(map, &ustack_buffers, ustack_mappings, cookie, nr, end)

#endif /* __bpf__ */

#endif /* _UAPI_LINUX_USTACK_STACKID_H */
