// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * The current thread's Python frames. frames.rs does the same for a thread
 * of another process, and explains the structures.
 */
#include <runtime.h>

#include "code.h"

/* The frames of plain calls lie side by side, each below its callee's, so one read gets several. */
#define WINDOW_BYTES	512
#define MIN_PAGE_SIZE	4096

struct python_walk {
	struct python_layout	layout;
	__u64			thread_id;
	__u64			interpreter;
	__u64			state;
	__u64			found;		/* the last state that had frames */
	__u64			frame;
	__u64			cframe;
	__u64			outer_frame;	/* 3.11: the current frame of the cframe before */
	__u64			marker;		/* the last one */
	__u64			milestone;	/* a frame that only a circle leads back to */
	__u64			code_address;	/* of the object in @code */
	__u64			code_id;
	__u64			callee;		/* the frame before @frame */
	__u64			window_start;	/* @window is a copy of the memory from here ... */
	__u64			window_end;	/* ... to here */
	__u8			window[WINDOW_BYTES + FRAME_BYTES];
	__u8			copy[256];	/* of @frame */
	struct python_code	code;
};

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct python_walk);
} python_walks SEC(".maps");

/* The thread's state, as last found. It may have been freed since. */
struct {
	__uint(type, BPF_MAP_TYPE_TASK_STORAGE);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__type(key, int);
	__type(value, __u64);
} python_states SEC(".maps");

#ifdef TARGET_x86_64
/* A thread state has what pthread_self() returns. */
#define PYTHON_THREAD_ID	thread_id

static __always_inline __u64 python_thread_id(struct task_struct *task)
{
	return task->thread.fsbase;
}
#else
/* The kernel's copy of the thread pointer can be stale, so go by what gettid() returns. */
#define PYTHON_THREAD_ID	native_thread_id

static __always_inline __u64 python_thread_id(struct task_struct *task)
{
	return own_id(BPF_CORE_READ(task, thread_pid));
}
#endif

static __always_inline bool python_add_call(struct python_walk *walk, struct script *script)
{
	struct python_layout *layout = &walk->layout;
	__u64 address = FIELD(__u64, walk->copy, layout->frame_code) & ~3ULL;
	__s64 position;

	if (!has_room_for_call(script))
		return true;
	if (address != walk->code_address)
		walk->code_id = python_read_code(&walk->code, layout, address, script->head.salt);
	walk->code_address = address;

	position = FIELD(__u64, walk->copy, layout->frame_instruction);
	position = (position - (__s64)(address + layout->code_bytecode)) >> 1;
	if (!walk->code_id || position < -1 || position > FIELD(__s64, walk->code.object, OBJECT_SIZE))
		return false;
	return add_step(script, STEP_CALL, walk->code_id, position < 0 ? 0 : position);
}

static __always_inline void python_find_outer_frame(struct python_walk *walk)
{
	__u64 outer = user_word(walk->cframe + walk->layout.cframe_previous);

	walk->outer_frame = user_word(outer + walk->layout.cframe_current);
}

static __always_inline bool python_copy_frame(struct python_walk *walk, __u64 frame)
{
	__u64 end = frame + FRAME_BYTES, offset, size = FRAME_BYTES;

	if (frame % sizeof(__u64))
		return false;
	if (frame < walk->window_start || end > walk->window_end || end < frame) {
		/* The page below may not be in memory. */
		if (walk->callee - frame < WINDOW_BYTES / 2)
			size = at_most(size + frame % MIN_PAGE_SIZE, WINDOW_BYTES);
		if (!read_user(walk->window, size, end - size))
			return false;
		walk->window_start = end - size;
		walk->window_end = end;
	}
	walk->callee = frame;
	offset = (frame - walk->window_start) & (WINDOW_BYTES - sizeof(__u64));
	__builtin_memcpy(__builtin_assume_aligned(walk->copy, sizeof(__u64)),
			 __builtin_assume_aligned(&walk->window[offset], sizeof(__u64)), FRAME_BYTES);
	return true;
}

/* Takes in one frame, and moves to its caller. */
__noinline int python_step(struct python_walk *walk __arg_nonnull,
			   struct script *script __arg_nonnull, __u32 count)
{
	struct python_layout *layout = &walk->layout;
	__u64 frame = walk->frame, marker;
	enum progress progress;
	__u8 owner;

	if (frame == walk->milestone || !python_copy_frame(walk, frame))
		return WALK_TORN;
	if (!(count & (count - 1)))
		walk->milestone = frame;
	walk->frame = FIELD(__u64, walk->copy, layout->frame_previous);
	owner = FIELD(__u8, walk->copy, layout->frame_owner);

	if (owner >= OWNED_BY_EVALUATOR) {
		marker = frame;
	} else {
		if (!python_add_call(walk, script))
			return WALK_TORN;
		if (layout->minor > 11 || walk->frame != walk->outer_frame)
			return WALK_ON;
		/* is_entry */
		if (!FIELD(__u8, walk->copy, layout->frame_owner - 1))
			return WALK_TORN;
		marker = walk->cframe;
		walk->cframe = user_word(marker + layout->cframe_previous);
		python_find_outer_frame(walk);
	}

	if (marker <= walk->marker)
		return WALK_TORN;
	walk->marker = marker;
	progress = add_marker(script, marker);
	return progress == WALK_ON && !walk->frame ? WALK_DONE : progress;
}

/* Adds the frames of @state. Returns WALK_ON if it has none, or is another thread's. */
__noinline int python_walk_state(struct python_walk *walk __arg_nonnull,
				 struct script *script __arg_nonnull, __u64 state)
{
	struct python_layout *layout = &walk->layout;
	int count;

	if (user_word(state + layout->PYTHON_THREAD_ID) != walk->thread_id)
		return WALK_ON;
	walk->frame = user_word(state + layout->current);
	if (layout->minor < 13) {
		walk->cframe = walk->frame;
		walk->frame = user_word(walk->cframe + layout->cframe_current);
	}
	if (!walk->frame)
		return WALK_ON;
	if (layout->minor == 11)
		python_find_outer_frame(walk);

	walk->marker = walk->milestone = walk->callee = walk->window_end = 0;
	bpf_for(count, 0, MAX_FRAMES) {
		int progress = python_step(walk, script, count);

		if (progress != WALK_ON)
			return progress;
	}
	return WALK_TORN;
}

/* Tries one thread state, or moves to the next interpreter. */
__noinline int python_search(struct python_walk *walk __arg_nonnull,
			     struct script *script __arg_nonnull)
{
	struct python_layout *layout = &walk->layout;
	__u64 state = walk->state;
	int progress;

	if (!state) {
		if (!walk->interpreter)
			return WALK_DONE;
		walk->state = user_word(walk->interpreter + layout->first_thread);
		walk->interpreter = user_word(walk->interpreter + layout->next_interpreter);
		return WALK_ON;
	}

	walk->state = user_word(state + layout->next_thread);
	progress = python_walk_state(walk, script, state);
	if (progress == WALK_DONE) {
		walk->found = state;
		walk->state = 0;
		return script->is_full ? WALK_DONE : WALK_ON;
	}
	return progress;
}

static __always_inline enum progress walk_script(struct script *script, struct runtime_file *file,
						 struct delivery *delivery)
{
	struct python_layout *layout = (struct python_layout *)file->layout;
	struct task_struct *task = bpf_get_current_task_btf();
	struct python_walk *walk = this_cpu(&python_walks);
	int progress = WALK_TORN, count;
	__u64 *known;

	if (!passes_through(script, file, delivery))
		return WALK_NATIVE;
	known = bpf_task_storage_get(&python_states, task, NULL, BPF_LOCAL_STORAGE_GET_F_CREATE);
	if (!walk || !known)
		return WALK_TORN;
	walk->layout = *layout;
	walk->thread_id = python_thread_id(task);
	walk->interpreter = user_word(script->head.bias + layout->first_interpreter);
	walk->state = walk->found = walk->code_address = walk->code_id = 0;

	/* With several interpreters, a thread can have frames in each. */
	if (*known && !user_word(walk->interpreter + layout->next_interpreter)) {
		if (python_walk_state(walk, script, *known) == WALK_DONE)
			return WALK_DONE;
		script->head.nr_steps = 0;
		script->is_full = false;
	}
	bpf_for(count, 0, MAX_STATES) {
		progress = python_search(walk, script);
		if (progress != WALK_ON)
			break;
	}
	*known = walk->found;
	return progress == WALK_DONE ? WALK_DONE : WALK_TORN;
}
