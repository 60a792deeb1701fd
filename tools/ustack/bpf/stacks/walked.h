/* SPDX-License-Identifier: GPL-2.0 OR MIT */
#ifndef USTACK_STACKS_WALKED_H
#define USTACK_STACKS_WALKED_H

/*
 * Stacks on a kernel where the module cannot defer. The tool gets the same records.
 *
 * Each sample is walked at once, and for most that is all. If that walk would have
 * had to wait, or the process may have a runtime, BPF's task work walks again. The
 * task may have moved on by then: it has called execve, or is exiting, or the work
 * came late, since an interrupt queues it. Then the first stack stands.
 */
#include "../task_work.h"
#include "send.h"

/* A CPU's walks can interrupt each other. */
#define NR_LEVELS	3

__u64 last_cookie;

struct first_stack {
	__u64			taken;
	struct stack		stack;
	struct basic_frame	frames[MAX_WALKED];
};

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, NR_LEVELS);
	__type(key, __u32);
	__type(value, struct first_stack);
} first_stacks SEC(".maps");

struct second_walk {
	struct bpf_task_work	work;
	__u64			cookie;		/* 0 if none is pending */
	__u64			place;		/* where the task was when that was asked for */
	__u64			registers;	/* a hash of them, after the last walk */
};

/* Not an LRU map, which would cancel the work of what it evicts. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 16384);
	__type(key, __u64);
	__type(value, struct second_walk);
} second_walks SEC(".maps");

SEC("tp_btf/sched_process_free")
int BPF_PROG(forget_walks, struct task_struct *task)
{
	__u64 key = (__u64)task;

	bpf_map_delete_elem(&second_walks, &key);
	return 0;
}

static __always_inline __u64 new_cookie(void)
{
	return __sync_fetch_and_add(&last_cookie, 1) + 1;
}

static __always_inline __u64 place_of(struct task_struct *task)
{
	struct pt_regs *regs = user_regs(task);

	return mix(mix(mix(task->pid, task->self_exec_id), REGS_IP(regs)), REGS_SP(regs));
}

__noinline __u64 hash_registers(void)
{
	__u64 *regs = (__u64 *)address_of(user_regs(bpf_get_current_task_btf()));
	__u64 hash = 0, word;

	for (int i = 0; i < REGS_WORDS; i++) {
		bpf_probe_read_kernel(&word, sizeof(word), &regs[i]);
		hash = mix(hash, word);
	}
	return hash;
}

/* Tries each from the CPU's number on. Gives the key, or -1. */
__noinline int take_room(void)
{
	int i;

	bpf_for(i, bpf_get_smp_processor_id(), 1 << 16) {
		__u32 key = i;
		struct walk_room *room = bpf_map_lookup_elem(&walk_rooms, &key);

		if (!room)
			break;
		if (!__sync_lock_test_and_set(&room->taken, 1))
			return key;
	}
	return -1;
}

__noinline int split_frames(struct walk_room *room __arg_nonnull)
{
	int i;

	bpf_for(i, 0, MAX_WALKED) {
		if (i >= room->nr)
			break;
		room->frames[i] = *(struct basic_frame *)&room->whole[i];
		room->addresses[i] = room->whole[i].address;
		room->pointers[i] = room->whole[i].stack_pointer;
	}
	return 0;
}

/* Walks the current task, which may sleep, and tells whether the stack was sent. */
static __always_inline bool walk_and_send(__u64 cookie)
{
	struct ustack_bpf_walk walk = { .frame_size = USTACK_FRAME_SIZE_BASIC };
	__u32 key = take_room(), *delivered;
	struct walk_room *room = bpf_map_lookup_elem(&walk_rooms, &key);
	int nr;

	if (!room)
		return false;
	bpf_rcu_read_lock();
	room->has_pointers = may_have_runtime(bpf_get_current_task_btf());
	bpf_rcu_read_unlock();
	if (room->has_pointers) {
		walk.frame_size = sizeof(struct ustack_frame);
		walk.flags = USTACK_STACK_POINTERS;
		nr = bpf_ustack_walk(&walk, sizeof(walk), room->whole, sizeof(room->whole));
	} else {
		nr = bpf_ustack_walk(&walk, sizeof(walk), room->frames, sizeof(room->frames));
	}
	room->nr = nr < 0 ? 0 : nr;
	if (room->has_pointers)
		split_frames(room);

	bpf_preempt_disable();
	delivered = this_cpu(&delivering);
	if (delivered && nr >= 0) {
		*delivered = key;
		send_stack(cookie, room->nr, walk.end);
	}
	bpf_preempt_enable();
	/* Another CPU takes it next, so this needs its barrier. */
	__sync_lock_test_and_set(&room->taken, 0);
	return nr >= 0;
}

__noinline int send_gone(__u64 cookie)
{
	struct stack stack = { .cookie = cookie, .end = USTACK_END_STACK_GONE };

	stack.header.kind = KIND_STACK;
	stack.header.thread = (__u64)bpf_get_current_task_btf();
	send(&stack, sizeof(stack), wakeup(), &losses.stacks);
	return 0;
}

static int walk_again(struct bpf_map *map, void *key, void *value)
{
	struct second_walk *second = value;

	if (second->place != place_of(bpf_get_current_task_btf()) || !walk_and_send(second->cookie))
		send_gone(second->cookie);
	second->registers = hash_registers();
	second->cookie = 0;
	return 0;
}

static __always_inline bool schedule_second_walk(struct task_struct *task, __u64 cookie)
{
	struct second_walk none = {}, *second;
	__u64 key = (__u64)task;

	bpf_map_update_elem(&second_walks, &key, &none, BPF_NOEXIST);
	second = bpf_map_lookup_elem(&second_walks, &key);
	/* An event on the way to user space would otherwise keep the task from getting there. */
	if (!second || second->registers == hash_registers())
		return false;
	/* This fails while one is pending. The work runs in this task, so not yet. */
	if (bpf_task_work_schedule_resume(task, &second->work, &second_walks, walk_again))
		return false;
	second->place = place_of(task);
	second->cookie = cookie;
	return true;
}

static struct first_stack *take_first_stack(void)
{
	for (__u32 i = 0; i < NR_LEVELS; i++) {
		__u32 key = i;
		struct first_stack *first = bpf_map_lookup_elem(&first_stacks, &key);

		if (first && !__sync_lock_test_and_set(&first->taken, 1))
			return first;
	}
	return NULL;
}

/* Gives the cookie of the current task's stack, or 0 if it has none. */
static __always_inline __u64 request_stack(void)
{
	struct ustack_bpf_walk walk = {
		.frame_size = USTACK_FRAME_SIZE_BASIC,
		.stack_skip = config.stack_skip,
		.end = USTACK_END_WOULD_WAIT,
	};
	struct task_struct *task = bpf_get_current_task_btf();
	__u64 key = (__u64)task, cookie, nr;
	struct second_walk *second;
	struct first_stack *first;
	bool wants_more;
	int result;

	if ((task->flags & (PF_KTHREAD | PF_USER_WORKER)) || !TASK_FIELD(task, mm))
		return 0;
	second = bpf_map_lookup_elem(&second_walks, &key);
	cookie = second ? second->cookie : 0;
	if (second && cookie && second->place == place_of(task))
		return cookie;

	cookie = new_cookie();
	first = take_first_stack();
	if (!first) {
		lose(&losses.stacks);
		return cookie;
	}
	result = bpf_ustack_walk_atomic(&walk, sizeof(walk), first->frames, sizeof(first->frames));
	wants_more = walk.end == USTACK_END_WOULD_WAIT || walk.end == USTACK_END_BUDGET ||
		     may_have_runtime(task);

	first->stack.header.kind =
		wants_more && schedule_second_walk(task, cookie) ? KIND_FIRST_STACK : KIND_STACK;
	first->stack.header.thread = (__u64)task;
	first->stack.cookie = cookie;
	first->stack.end = walk.end;
	nr = result < 0 ? 0 : result;
	if (nr > config.max_stack) {
		nr = config.max_stack;
		first->stack.end = USTACK_END_DEPTH;
	}
	barrier_var(nr);
	if (nr <= MAX_WALKED)
		send(&first->stack, sizeof(first->stack) + nr * sizeof(*first->frames), wakeup(),
		     &losses.stacks);
	barrier();
	first->taken = 0;
	return cookie;
}

/* The same, for a sleepable program on a uprobe, which needs no second walk. */
static __always_inline __u64 request_probed_stack(void)
{
	__u64 cookie = new_cookie();

	if (!walk_and_send(cookie))
		lose(&losses.stacks);
	return cookie;
}

#endif /* USTACK_STACKS_WALKED_H */
