/* SPDX-License-Identifier: GPL-2.0 OR MIT */
#ifndef USTACK_STACKS_FRAMES_H
#define USTACK_STACKS_FRAMES_H

/*
 * Reading the stack that is being delivered, by the module or by walked.h.
 * The functions are as bpf_ustack_read() and bpf_ustack_read_stack_pointers().
 */
#include "../records.h"

#include <linux/ustack_bpf.h>

/* The first USTACK_FRAME_SIZE_BASIC bytes of a struct ustack_frame. */
struct basic_frame {
	__u64	address;
	__u32	method;
	__u32	flags;
};

#ifndef OWN_WALKS

/* How many frames a reader keeps on its stack. */
#define FRAMES_AT_ONCE		16
#define read_frames		bpf_ustack_read
#define read_stack_pointers	bpf_ustack_read_stack_pointers

#else

/* The programs that walk leave less of the stack. */
#define FRAMES_AT_ONCE	8
#define MAX_WALKED	1024
#define NO_POINTERS	(-1)

/* Room for a walk that may sleep, and so cannot have its CPU's. */
struct walk_room {
	__u64			taken;
	__u32			nr;
	__u32			has_pointers;	/* only then are the last three filled in */
	struct basic_frame	frames[MAX_WALKED];
	__u64			addresses[MAX_WALKED];
	__u64			pointers[MAX_WALKED];
	struct ustack_frame	whole[MAX_WALKED];
};

/* The tool sets the size. */
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__type(key, __u32);
	__type(value, struct walk_room);
} walk_rooms SEC(".maps");

/* The key of the room that each CPU is delivering from. */
struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, __u32);
} delivering SEC(".maps");

static __always_inline struct walk_room *delivered_room(__u64 cookie)
{
	__u32 *key = this_cpu(&delivering);

	/* A caller leaves out an argument that is not used, which the verifier refuses. */
	barrier_var(cookie);
	return key ? bpf_map_lookup_elem(&walk_rooms, key) : NULL;
}

static __always_inline int read_walked(const void *array, __u64 nr, __u64 first, __u64 each,
				       void *to, __u64 size)
{
	__u64 bytes = (nr - first) * each;

	if (first >= nr || first >= MAX_WALKED)
		return 0;
	/* The verifier must see the bound on the very register that is passed. */
	barrier_var(bytes);
	if (bytes > size)
		bytes = size;
	bpf_probe_read_kernel(to, bytes, array + first * each);
	return bytes / each;
}

static __always_inline int read_frames(__u64 cookie, __u32 first, __u32 frame_size, void *to,
				       __u32 size)
{
	struct walk_room *room = delivered_room(cookie);

	if (!room)
		return 0;
	if (frame_size == USTACK_FRAME_SIZE_ADDRESS)
		return read_walked(room->addresses, room->nr, first, frame_size, to, size);
	return read_walked(room->frames, room->nr, first, frame_size, to, size);
}

static __always_inline int read_stack_pointers(__u64 cookie, __u32 first, void *to, __u32 size)
{
	struct walk_room *room = delivered_room(cookie);

	if (!room || !room->has_pointers)
		return NO_POINTERS;
	return read_walked(room->pointers, room->nr, first, sizeof(__u64), to, size);
}

#endif /* OWN_WALKS */

#endif /* USTACK_STACKS_FRAMES_H */
