/* SPDX-License-Identifier: GPL-2.0 OR MIT */
#ifndef USTACK_STACKS_DELIVERY_H
#define USTACK_STACKS_DELIVERY_H

/* The buffer that a sample is put together in, and copying it to the ring. Runtimes use it too. */
#include "../ring.h"

/* A deeper stack is read from the module in several rounds. */
#define BUFFERED_FRAMES	1024

/* What a runtime's program has done with a delivery. */
enum offer {
	OFFER_OTHER_PROCESS,	/* nothing, since the process does not have that runtime */
	OFFER_NO_SCRIPT,	/* nothing, though the process may have it */
	OFFER_SENT,
	OFFER_LOST,		/* the ring was full */
};

struct delivery {
	__u64				taken;
	struct sample			sample;
	__u64				kernel[MAX_KERNEL_FRAMES];
	struct runtime_counts		runtime_counts;
	/* A runtime's program answers here, since the kernel lets it return only 0. */
	enum offer			offer;
	/* These two begin with a struct ustack_stack. */
	struct ustack_stack_head	head;
	struct ustack_basic_frame	frames[BUFFERED_FRAMES];
	__u64				pointers[BUFFERED_FRAMES];
};

struct frame_copy {
	struct bpf_dynptr	*record;
	struct delivery		*delivery;
	__u32			offset;		/* of the first frame, in the record */
};

/* Copies one bufferful of frames. The first is in the buffer already. */
static long copy_frames(__u64 round, struct frame_copy *copy)
{
	struct delivery *delivery = copy->delivery;
	struct sample *sample = &delivery->sample;
	__u32 first = round * BUFFERED_FRAMES;
	__u32 pointers = copy->offset + sample->nr_frames * sizeof(*delivery->frames);
	__u64 nr;

	if (round) {
		bpf_ustack_read(sample->cookie, first, sizeof(*delivery->frames), delivery->frames,
				sizeof(delivery->frames));
		bpf_ustack_read_stack_pointers(sample->cookie, first, delivery->pointers,
					       sizeof(delivery->pointers));
	}
	nr = at_most(sample->nr_frames - first, BUFFERED_FRAMES);
	bpf_dynptr_write(copy->record, copy->offset + first * sizeof(*delivery->frames),
			 delivery->frames, nr * sizeof(*delivery->frames), 0);
	if (sample->flags & SAMPLE_HAS_SCRIPT)
		bpf_dynptr_write(copy->record, pointers + first * sizeof(__u64), delivery->pointers,
				 nr * sizeof(__u64), 0);
	return 0;
}

/*
 * Reserves a record, and fills in all but its last @more bytes. Their offset is put in
 * @offset, and the caller must submit @record. Returns false if the ring is full.
 */
static __always_inline bool reserve_sample(struct delivery *delivery, __u32 more,
					   struct bpf_dynptr *record, __u32 *offset)
{
	struct sample *sample = &delivery->sample;
	__u64 head = sizeof(*sample) + at_most(sample->nr_kernel, MAX_KERNEL_FRAMES) * sizeof(__u64);
	struct frame_copy copy = { record, delivery, head };
	__u32 each = sizeof(*delivery->frames);

	if (sample->flags & SAMPLE_HAS_SCRIPT)
		each += sizeof(__u64);
	*offset = head + sample->nr_frames * each;
	if (bpf_ringbuf_reserve_dynptr(&ring, *offset + more, 0, record)) {
		bpf_ringbuf_discard_dynptr(record, 0);
		return false;
	}
	bpf_dynptr_write(record, 0, sample, head, 0);
	bpf_loop((sample->nr_frames + BUFFERED_FRAMES - 1) / BUFFERED_FRAMES, copy_frames, &copy, 0);
	return true;
}

#endif /* USTACK_STACKS_DELIVERY_H */
