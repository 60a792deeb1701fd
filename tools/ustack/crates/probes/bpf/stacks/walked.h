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

__u64 last_cookie;

/* Room for a walk that may sleep, and so cannot have its CPU's delivery. */
struct walk_room {
	struct delivery		delivery;
	struct ustack_frame	whole[BUFFERED_FRAMES];
};

/* The tool sets the size. */
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__type(key, __u32);
	__type(value, struct walk_room);
} walk_rooms SEC(".maps");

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

static __always_inline void forget_thread(struct task_struct *task, struct thread *thread)
{
	__u64 key = (__u64)task;

	bpf_map_delete_elem(&second_walks, &key);
}

/* No sample is ever held back. */
static __always_inline void flush_thread(struct thread *thread)
{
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
		if (!__sync_lock_test_and_set(&room->delivery.taken, 1))
			return key;
	}
	return -1;
}

__noinline int split_frames(struct walk_room *room __arg_nonnull, int nr)
{
	int i;

	bpf_for(i, 0, BUFFERED_FRAMES) {
		if (i >= nr)
			break;
		room->delivery.frames[i] = *(struct ustack_basic_frame *)&room->whole[i];
		room->delivery.pointers[i] = room->whole[i].stack_pointer;
	}
	return 0;
}

/*
 * Walks the current task, which may sleep, and tells whether the stack was sent. It goes
 * with an event that has this @measure, or without one under @cookie.
 */
static __always_inline bool walk_and_send(const struct measure *measure, __u64 cookie)
{
	struct ustack_bpf_walk walk = { .frame_size = USTACK_FRAME_SIZE_BASIC };
	struct task_struct *task = bpf_get_current_task_btf();
	__u32 key = take_room();
	struct walk_room *room = bpf_map_lookup_elem(&walk_rooms, &key);
	struct delivery *delivery;
	bool has_pointers;
	int nr;

	if (!room)
		return false;
	delivery = &room->delivery;
	has_pointers = may_have_runtime(task, find_thread(task));
	if (has_pointers) {
		walk.frame_size = sizeof(struct ustack_frame);
		walk.flags = USTACK_STACK_POINTERS;
		nr = bpf_ustack_walk(&walk, sizeof(walk), room->whole, sizeof(room->whole));
		split_frames(room, nr);
	} else {
		nr = bpf_ustack_walk(&walk, sizeof(walk), delivery->frames, sizeof(delivery->frames));
	}

	if (nr >= 0) {
		bpf_preempt_disable();
		if (measure)
			describe_event(&delivery->sample, task, measure, 0);
		else
			describe_no_event(&delivery->sample, cookie);
		add_stack(delivery, nr, walk.end);
		send_stack(delivery, has_pointers ? try_make_thread(task) : NULL, has_pointers);
		bpf_preempt_enable();
	}
	/* Another CPU takes the room next, so this needs its barrier. */
	__sync_lock_test_and_set(&delivery->taken, 0);
	return nr >= 0;
}

__noinline int send_gone(__u64 cookie)
{
	struct sample sample;

	describe_no_event(&sample, cookie);
	sample.flags = SAMPLE_HAS_STACK;
	sample.end = USTACK_END_STACK_GONE;
	send(&sample, sizeof(sample), wakeup(), &losses.stacks);
	return 0;
}

static int walk_again(struct bpf_map *map, void *key, void *value)
{
	struct second_walk *second = value;

	if (second->place != place_of(bpf_get_current_task_btf()) ||
	    !walk_and_send(NULL, second->cookie))
		send_gone(second->cookie);
	second->registers = hash_registers();
	second->cookie = 0;
	return 0;
}

/* Returns the cookie that the second walk will have, or 0 if there will be none. */
static __always_inline __u64 schedule_second_walk(struct task_struct *task)
{
	struct second_walk none = {}, *second;
	__u64 key = (__u64)task;

	bpf_map_update_elem(&second_walks, &key, &none, BPF_NOEXIST);
	second = bpf_map_lookup_elem(&second_walks, &key);
	/* An event on the way to user space would otherwise keep the task from getting there. */
	if (!second || second->registers == hash_registers())
		return 0;
	/* This fails while one is pending. The work runs in this task, so not yet. */
	if (bpf_task_work_schedule_resume(task, &second->work, &second_walks, walk_again))
		return 0;
	second->place = place_of(task);
	second->cookie = __sync_fetch_and_add(&last_cookie, 1) + 1;
	return second->cookie;
}

/* Sends the delivery's event, with the current task's stack or the cookie of one that follows. */
static __always_inline void send_event(struct delivery *delivery, struct thread *thread)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct sample *sample = &delivery->sample;
	struct second_walk *second;
	__u64 key = (__u64)task;

	second = bpf_map_lookup_elem(&second_walks, &key);
	if (second && second->cookie && second->place == place_of(task))
		sample->cookie = second->cookie;
	if (sample->cookie || is_in_kernel_only(task) || !task->mm) {
		send_without_frames(sample, MAX_KERNEL_FRAMES);
		return;
	}

	walk_now(delivery);
	if (sample->end == USTACK_END_WOULD_WAIT || sample->end == USTACK_END_BUDGET ||
	    may_have_runtime(task, thread))
		sample->cookie = schedule_second_walk(task);
	if (sample->cookie)
		sample->flags |= SAMPLE_PROVISIONAL;
	send_native(delivery);
}

#endif /* USTACK_STACKS_WALKED_H */
