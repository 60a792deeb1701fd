/* SPDX-License-Identifier: GPL-2.0 OR MIT */
#ifndef USTACK_RUNTIMES_SCRIPT_H
#define USTACK_RUNTIMES_SCRIPT_H

/*
 * What every runtime builds on: the list of a script's frames, and the routines
 * that the tool has been told of.
 *
 * All of it runs in send_script_stack(), with preemption off and never nested, so one
 * buffer for each CPU is enough. Functions that a loop calls are global, and keep
 * their state in such a buffer: the verifier then goes through them only once.
 */
#include <stacks/delivery.h>

#include "wire.h"

struct script {
	__u32			slot;
	__u32			is_full;
	/* These two are for unwound.h. */
	__u32			end;
	__u32			has_news;
	struct script_head	head;
	struct script_step	steps[MAX_STEPS];
};

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct script);
} scripts SEC(".maps");

/* The IDs of routines that the tool has been told of. One that gives way is only sent again. */
#define NR_SENT_BUCKETS	4096
#define BUCKET_SIZE	4

__u64 sent_routines[NR_SENT_BUCKETS][BUCKET_SIZE];

/* What a part of a walk returns. */
enum progress {
	WALK_ON,
	WALK_DONE,
	WALK_TORN,
	WALK_NATIVE,	/* the thread runs no script */
};

/*
 * A field of a copied structure. The tool has checked the offset; the mask is for the
 * verifier. Unless clang is told of the alignment, it loads one byte at a time.
 */
#define FIELD(type, copy, offset)								\
	(*(type *)__builtin_assume_aligned(&(copy)[(offset) & (sizeof(copy) - sizeof(type))],	\
					   sizeof(type)))

static __always_inline bool read_user(void *to, __u32 size, __u64 address)
{
	return !bpf_probe_read_user(to, size, (void *)address);
}

/* The word at @address, or 0 if it is not in memory. */
static __always_inline __u64 user_word(__u64 address)
{
	__u64 word;

	read_user(&word, sizeof(word), address);
	return word;
}

static __always_inline bool add_step(struct script *script, enum step_kind kind, __u64 value,
				     __u32 position)
{
	__u64 nr = script->head.nr_steps;

	if (nr >= MAX_STEPS)
		return false;
	script->steps[nr] = (struct script_step){ .value = value, .position = position, .kind = kind };
	script->head.nr_steps = nr + 1;
	return true;
}

/* Room is kept for the marker of the last call that fits, and for that of the first that does not. */
static __always_inline bool has_room_for_call(struct script *script)
{
	if (script->head.nr_steps >= MAX_STEPS - 2)
		script->is_full = true;
	return !script->is_full;
}

static __always_inline enum progress add_marker(struct script *script, __u64 address)
{
	if (!add_step(script, script->is_full ? STEP_LAST_MARKER : STEP_MARKER, address, 0))
		return WALK_TORN;
	return script->is_full ? WALK_DONE : WALK_ON;
}

static __always_inline bool is_sent(__u64 id)
{
	__u64 *bucket = sent_routines[id % NR_SENT_BUCKETS];

	return bucket[0] == id || bucket[1] == id || bucket[2] == id || bucket[3] == id;
}

static __always_inline void note_sent(__u64 id)
{
	__u64 *bucket = sent_routines[id % NR_SENT_BUCKETS];

	for (int i = BUCKET_SIZE - 1; i > 0; i--)
		bucket[i] = bucket[i - 1];
	bucket[0] = id;
}

/* One that is not @whole is sent again at its next sample. */
static __always_inline void send_routine(struct routine *routine, __u64 size, bool whole)
{
	struct script *script = this_cpu(&scripts);
	__u64 id = routine->id;

	if (!script)
		return;
	routine->header.kind = KIND_ROUTINE;
	routine->runtime = script->slot;
	/* If the ring is full, the tool counts the stacks that it cannot name. */
	if (!bpf_ringbuf_output(&ring, routine, size, wakeup()) && whole)
		note_sent(id);
}

#endif /* USTACK_RUNTIMES_SCRIPT_H */
