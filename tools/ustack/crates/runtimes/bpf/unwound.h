/* SPDX-License-Identifier: GPL-2.0 OR MIT */
#ifndef USTACK_RUNTIMES_UNWOUND_H
#define USTACK_RUNTIMES_UNWOUND_H

/* For a runtime that generates code: a whole new list of frames, in place of the module's. */
#include "script.h"

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct unwound_frame[MAX_UNWOUND]);
} unwound_frames SEC(".maps");

/* Gives WALK_DONE if there is no room for @frame. */
__noinline int add_unwound(struct unwound_frame *frame __arg_nonnull)
{
	struct unwound_frame *frames = this_cpu(&unwound_frames);
	struct script *script = this_cpu(&scripts);
	__u64 nr, id;

	if (!frames || !script)
		return WALK_TORN;
	nr = script->head.nr_unwound;
	if (nr >= MAX_UNWOUND) {
		script->is_full = true;
		return WALK_DONE;
	}
	frames[nr] = *frame;
	script->head.nr_unwound = nr + 1;

	/* The tool reads the names from the process, so it should hear of new code at once. */
	id = mix(mix(script->head.salt, frame->object), frame->identity);
	if (frame->object && !is_sent(id)) {
		note_sent(id);
		script->has_news = true;
	}
	return WALK_ON;
}

#endif /* USTACK_RUNTIMES_UNWOUND_H */
