/* SPDX-License-Identifier: GPL-2.0 OR MIT */
#ifndef USTACK_RUNTIME_H
#define USTACK_RUNTIME_H

/* The program that fills a runtime's slot. The runtime's .bpf.c file defines walk_script(). */
#include "process.h"
#include "unwound.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

/* Adds the current thread's steps or unwound frames to @script. @delivery has its native stack. */
static enum progress walk_script(struct script *script, struct runtime_file *file,
				 struct delivery *delivery);

/* Whether a native frame is in the runtime's file. Other threads have no script to look for. */
static __always_inline bool passes_through(struct script *script, struct runtime_file *file,
					   struct delivery *delivery)
{
	__u64 start = script->head.bias + file->code_start;
	int i;

	bpf_for(i, 0, BUFFERED_FRAMES) {
		if (i >= delivery->sample.nr_frames)
			break;
		if (delivery->frames[i].address - start < file->code_size)
			return true;
	}
	return false;
}

__noinline int send_script(struct script *script __arg_nonnull,
			   struct delivery *delivery __arg_nonnull)
{
	struct unwound_frame *frames = this_cpu(&unwound_frames);
	struct sample *sample = &delivery->sample;
	struct bpf_dynptr record;
	__u64 steps, unwound;
	__u32 offset;

	if (!frames)
		return OFFER_LOST;
	if (script->head.nr_unwound) {
		sample->nr_frames = 0;
		sample->end = script->is_full ? USTACK_END_DEPTH : script->end;
	}
	sample->flags |= SAMPLE_HAS_SCRIPT;

	steps = sizeof(script->head) + at_most(script->head.nr_steps, MAX_STEPS) * sizeof(*script->steps);
	unwound = at_most(script->head.nr_unwound, MAX_UNWOUND) * sizeof(*frames);
	if (!reserve_sample(delivery, steps + unwound, &record, &offset))
		return OFFER_LOST;
	bpf_dynptr_write(&record, offset, &script->head, steps, 0);
	bpf_dynptr_write(&record, offset + steps, frames, unwound, 0);
	bpf_ringbuf_submit_dynptr(&record, script->has_news ? BPF_RB_FORCE_WAKEUP : wakeup());
	return OFFER_SENT;
}

static __always_inline enum offer consider_offer(struct delivery *delivery)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct script *script = this_cpu(&scripts);
	struct process_runtime *process;
	enum progress progress;
	__u64 salt;

	process = find_runtime(task, delivery->runtime_counts.files);
	if (!process || !script)
		return OFFER_NO_SCRIPT;
	if (!process->is_found)
		return OFFER_OTHER_PROCESS;

	salt = mix(mix(delivery->runtime_counts.epoch, task->tgid), task->self_exec_id);
	script->head = (struct script_head){
		.number = process->file.number,
		.salt = mix(salt, task->group_leader->start_time),
		.bias = process->bias,
	};
	script->slot = delivery->sample.runtime;
	script->is_full = script->has_news = false;
	progress = walk_script(script, &process->file, delivery);
	if (progress == WALK_NATIVE)
		return OFFER_NO_SCRIPT;
	if (progress == WALK_TORN) {
		script->head.is_torn = true;
		script->head.nr_steps = script->head.nr_unwound = 0;
	}
	return send_script(script, delivery);
}

/* Sends the delivery with its script's frames, if it can have any. */
SEC("freplace")
int send_script_stack(struct delivery *delivery __arg_nonnull)
{
	delivery->offer = consider_offer(delivery);
	return 0;
}

#endif /* USTACK_RUNTIME_H */
