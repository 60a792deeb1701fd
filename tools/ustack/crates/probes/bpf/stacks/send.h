/* SPDX-License-Identifier: GPL-2.0 OR MIT */
#ifndef USTACK_STACKS_SEND_H
#define USTACK_STACKS_SEND_H

/* Filling in a sample, and sending it with a stack, with the ID of one, or alone. */
#include "../cgroups.h"
#include "runtimes.h"

/* An event that never sends IDs defines this as 0. The verifier takes time even for dead code. */
#ifndef HAS_STACK_IDS
#define HAS_STACK_IDS	1
#endif

/* A CPU's programs can interrupt each other. */
#define NR_DELIVERIES	3

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, NR_DELIVERIES);
	__type(key, __u32);
	__type(value, struct delivery);
} deliveries SEC(".maps");

/*
 * The stacks that were sent lately. The tool sets the size. It looks the addresses up
 * anew for each sample, so here an ID stands for addresses alone, in whatever process.
 */
struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__type(key, __u64);
	__type(value, struct ustack_stack);
} sent_stacks SEC(".maps");

/* Stacks are sent again when the tool moves this, so that it can forget old ones. */
__u64 stack_epoch SEC(".data.stack_epoch");

static __always_inline struct delivery *take_delivery(void)
{
	return take_element(&deliveries, NR_DELIVERIES);
}

/* Begins a record that has an event of @task, and no stack yet. @sample lies in a map. */
static __always_inline void describe_event(struct sample *sample, struct task_struct *task,
					   const struct measure *measure, __u8 flags)
{
	/* What is loaded from a map is a number to the verifier, which spares process_key(). */
	sample->header.process = (__u64)task->signal;
	barrier();
	describe_rest(&sample->header, KIND_SAMPLE, task);
	sample->cookie = 0;
	sample->measure = *measure;
	sample->time = config.wants_times ? measure->since ?: bpf_ktime_get_ns() : 0;
	sample->cgroup = config.wants_cgroups ? announce_cgroup(task) : 0;
	((__u64 *)sample->comm)[0] = ((__u64 *)task->comm)[0];
	((__u64 *)sample->comm)[1] = ((__u64 *)task->comm)[1];
	sample->stack_id = 0;
	sample->nr_frames = 0;
	sample->nr_kernel = 0;
	sample->flags = flags | SAMPLE_HAS_EVENT;
}

/* Begins a record that has no event, for the current task's stack. */
static __always_inline void describe_no_event(struct sample *sample, __u64 cookie)
{
	*sample = (struct sample){
		.header = { .kind = KIND_SAMPLE, .thread = bpf_get_current_task() },
		.cookie = cookie,
	};
}

/* Says that the delivery has a stack of @nr frames. */
static __always_inline void add_stack(struct delivery *delivery, __u32 nr, __u32 end)
{
	delivery->sample.flags |= SAMPLE_HAS_STACK;
	delivery->sample.nr_frames = nr;
	delivery->sample.end = end;
}

static __always_inline void lose_sample(struct sample *sample)
{
	if (sample->flags & SAMPLE_HAS_EVENT)
		lose(&losses.samples);
	if ((sample->flags & SAMPLE_HAS_STACK) && sample->cookie)
		lose(&losses.stacks);
}

/* Sends a sample that has no user frames. At most @max_kernel addresses lie after it. */
static __always_inline void send_without_frames(struct sample *sample, __u32 max_kernel)
{
	__u64 flags = wakeup();
	__u64 size = sizeof(*sample) + at_most(sample->nr_kernel, max_kernel) * sizeof(__u64);

	if (bpf_ringbuf_output(&ring, sample, size, flags))
		lose_sample(sample);
}

/* Counts a stack that does not fit the ring. Its event is far smaller, and may still fit. */
__noinline int send_without_stack(struct delivery *delivery __arg_nonnull)
{
	struct sample *sample = &delivery->sample;

	if (!sample->cookie || !(sample->flags & SAMPLE_HAS_EVENT)) {
		lose_sample(sample);
		return 0;
	}
	lose(&losses.stacks);
	sample->flags &= SAMPLE_HAS_EVENT | SAMPLE_FOR_LOCK;
	sample->nr_frames = 0;
	send_without_frames(sample, MAX_KERNEL_FRAMES);
	return 0;
}

/* Returns whether the record fitted the ring. */
__noinline int send_with_frames(struct delivery *delivery __arg_nonnull)
{
	struct bpf_dynptr record;
	__u32 size;

	if (!reserve_sample(delivery, 0, &record, &size)) {
		send_without_stack(delivery);
		return false;
	}
	bpf_ringbuf_submit_dynptr(&record, wakeup());
	return true;
}

/* Sends only the ID of a stack whose frames the tool has. A stack that gets no ID goes whole. */
__noinline int send_by_id(struct delivery *delivery __arg_nonnull)
{
	struct sample *sample = &delivery->sample;
	struct ustack_stack *stored = NULL;
	__u64 sent_mark;
	__s64 id;

	delivery->head.nr = sample->nr_frames;
	delivery->head.end = sample->end;
	id = ustack_store_stack(&sent_stacks, (struct ustack_stack *)&delivery->head, &stored);
	if (id < 0 || !stored)
		return send_with_frames(delivery);

	/* With the ID in the mark, an entry that is reused meanwhile does not pass as sent. */
	sent_mark = id + stack_epoch;
	sample->stack_id = id;
	if (stored->head.user == sent_mark) {
		sample->flags |= SAMPLE_ID_ONLY;
		sample->nr_frames = 0;
		send_without_frames(sample, MAX_KERNEL_FRAMES);
	} else if (send_with_frames(delivery)) {
		stored->head.user = sent_mark;
	}
	return 0;
}

/* Sends a delivery that has a stack, without a script's frames. */
static __always_inline void send_native(struct delivery *delivery)
{
	struct sample *sample = &delivery->sample;

	if (sample->nr_frames > config.max_frames)
		add_stack(delivery, config.max_frames, USTACK_END_DEPTH);
	if (HAS_STACK_IDS && config.wants_stack_ids)
		send_by_id(delivery);
	else
		send_with_frames(delivery);
}

/* Sends a delivery that has a stack. If it @has_pointers, see offer_to_runtimes(). */
static __always_inline void send_stack(struct delivery *delivery, struct thread *thread,
				       bool has_pointers)
{
	enum offer offer = has_pointers ? offer_to_runtimes(delivery, thread) : OFFER_NO_SCRIPT;

	if (offer == OFFER_LOST)
		send_without_stack(delivery);
	else if (offer != OFFER_SENT)
		send_native(delivery);
}

/* Adds the current task's stack to the delivery, as far as it can be had without waiting. */
static __always_inline void walk_now(struct delivery *delivery)
{
	struct ustack_bpf_walk walk = {
		.frame_size = sizeof(*delivery->frames),
		.end = USTACK_END_WOULD_WAIT,
	};
	int nr;

	nr = bpf_ustack_walk_atomic(&walk, sizeof(walk), delivery->frames, sizeof(delivery->frames));
	add_stack(delivery, nr < 0 ? 0 : nr, walk.end);
}

#endif /* USTACK_STACKS_SEND_H */
