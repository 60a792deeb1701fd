// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * The current thread's stack, through HotSpot's generated code. The module's walk is
 * right up to the first such frame, and it walks on from each entry frame.
 * frames.rs does the same from outside, and explains the frames.
 */
#include <runtime.h>

#ifndef TARGET_x86_64

/* The tool never loads this: see layout.rs. */
static enum progress walk_script(struct script *script, struct runtime_file *file,
				 struct delivery *delivery)
{
	return WALK_NATIVE;
}

#else

#include "identity.h"
#include "innermost.h"

#define JAVA_NATIVE_FRAMES	256
#define ENTRY_STUB_SIZE		160	/* on either side of its call */

struct java_walk {
	struct java_cache		cache;
	struct java_registers		regs;
	struct java_registers		first;	/* of the innermost frame of this run of Java frames */
	__u32				flags;	/* of the frame at @regs */
	__u32				has_frame;
	__u32				kind;	/* of the last frame */
	__u64				fixed[FIXED_WORDS + 2];	/* a copy of an interpreted frame */
	struct java_const_method	method;
	struct ustack_bpf_walk_from	from;
	struct ustack_basic_frame	native[JAVA_NATIVE_FRAMES];	/* beyond an entry frame */
};

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct java_walk);
} java_walks SEC(".maps");

static __always_inline int java_add(struct java_walk *walk, __u64 pc, enum java_kind kind,
				    __u64 object, __u32 identity, __u32 position)
{
	struct unwound_frame frame = { pc, walk->flags, kind, object, identity, position };

	walk->kind = kind;
	walk->flags &= ~USTACK_FRAME_EXACT;
	return add_unwound(&frame);
}

__noinline int java_step_interpreted(struct java_walk *walk __arg_nonnull)
{
	struct java_layout *layout = &walk->cache.layout;
	struct java_registers *regs = &walk->regs;
	__u64 pc = regs->pc, *fp = walk->fixed + FIXED_WORDS;
	struct java_const_method *method = &walk->method;
	__u64 pool, code, size, position;
	bool is_running = walk->flags & USTACK_FRAME_EXACT;

	if (is_running && java_leave_entering(&walk->cache, regs))
		return java_add(walk, pc, JAVA_STUB, 0, 0, 0);
	if (!read_user(walk->fixed, sizeof(walk->fixed), regs->fp - FIXED_WORDS * sizeof(*fp)))
		return WALK_TORN;
	/* It is still making its frame. */
	if (is_running && regs->fp - regs->sp < FIXED_WORDS * sizeof(*fp)) {
		java_leave(regs, regs->fp + 16);
		regs->sp = fp[SENDER_SP];
		return java_add(walk, pc, JAVA_STUB, 0, 0, 0);
	}
	/* A frame that is calling a Java method is not the innermost, so rbp is an old value. */
	if (regs->fp < regs->sp || (is_running && fp[LAST_SP] > regs->sp + 16))
		return WALK_TORN;

	method->address = user_word(fp[METHOD] + layout->method_const);
	size = layout->const_size;
	if (size > sizeof(method->bytes) || !read_user(method->bytes, size, method->address))
		return WALK_TORN;
	pool = CONST_METHOD(__u64, method, layout, const_pool);
	if (!pool || user_word(pool + layout->pool_cache) != fp[POOL_CACHE])
		return WALK_TORN;
	code = method->address + layout->const_size;
	size = CONST_METHOD(__u16, method, layout, const_code_size);
	position = is_running && regs->r13 - code < size ? regs->r13 - code : fp[BYTECODE] - code;

	regs->pc = fp[1];
	regs->sp = fp[SENDER_SP];
	regs->fp = fp[0];
	return java_add(walk, pc, JAVA_INTERPRETED, fp[METHOD], java_identity(method, layout),
			position < size ? position : NO_POSITION);
}

__noinline int java_step_compiled(struct java_walk *walk __arg_nonnull, __u32 candidate)
{
	struct java_cache *cache = &walk->cache;
	struct java_registers *regs = &walk->regs;
	bool called_java = walk->kind >= JAVA_INTERPRETED && walk->kind <= JAVA_COMPILED;
	__u64 pc = regs->pc, size = java_frame_size(cache);

	if (walk->flags & USTACK_FRAME_EXACT) {
		if (!java_leave_nmethod(cache, regs, candidate, &walk->has_frame))
			return WALK_TORN;
	} else {
		/* The code was thrown away while this frame waited. */
		if (pc == BLOB(__u64, cache, nmethod_deopt) ||
		    pc == BLOB(__u64, cache, nmethod_deopt_handle))
			pc = user_word(regs->sp + BLOB(__s32, cache, nmethod_original_pc));
		if (!size || candidate || !java_is_in_blob(cache, pc))
			return WALK_TORN;
		java_leave(regs, regs->sp + size);
		walk->has_frame = pc >= java_frame_complete(cache);
	}
	return java_add(walk, pc, called_java ? JAVA_CALLING : JAVA_COMPILED, cache->blob,
			BLOB(__u32, cache, nmethod_id),
			walk->has_frame ? pc - BLOB(__u64, cache, blob_code_begin) : NO_POSITION);
}

/* Whether the task stopped in the stub of an entry frame, while that frame was whole. */
static __always_inline bool java_is_in_entry(struct java_walk *walk)
{
	struct java_registers *regs = &walk->regs;

	/* The wrapper is a local variable of the stub's caller. */
	return (walk->flags & USTACK_FRAME_EXACT) &&
	       regs->pc - (walk->cache.entry_return - ENTRY_STUB_SIZE) < 2 * ENTRY_STUB_SIZE &&
	       regs->fp - regs->sp < 1024 && stack_word(regs->fp, CALL_WRAPPER) - regs->fp < 512;
}

/* Takes in one frame, and moves to its caller. WALK_DONE is an entry frame, or a full list. */
__noinline int java_step(struct java_walk *walk __arg_nonnull, __u32 candidate)
{
	struct java_cache *cache = &walk->cache;
	struct java_registers *regs = &walk->regs;
	__u64 pc = regs->pc, sp = regs->sp;
	int progress;

	if (pc == cache->entry_return || java_is_in_entry(walk)) {
		if (regs->fp < sp || java_is_code(cache, stack_word(regs->fp, 1)))
			return WALK_TORN;
		java_add(walk, pc, JAVA_ENTRY, 0, 0, 0);
		return WALK_DONE;
	}

	if (java_is_interpreter(cache, pc)) {
		progress = candidate ? WALK_TORN : java_step_interpreted(walk);
	} else if (!java_is_code(cache, pc) || !java_find_blob(cache, pc)) {
		return WALK_TORN;
	} else if (java_is_nmethod(cache)) {
		progress = java_step_compiled(walk, candidate);
	} else {
		/* A stub calls C++ or another stub, and never a Java method. */
		if (walk->kind != JAVA_NATIVE && (walk->kind != JAVA_STUB || !java_frame_size(cache)))
			return WALK_TORN;
		if (walk->kind == JAVA_STUB)
			java_leave(regs, sp + java_frame_size(cache));
		else if (!java_leave_stub(cache, regs, candidate, walk->flags & USTACK_FRAME_EXACT))
			return WALK_TORN;
		progress = java_add(walk, pc, JAVA_STUB, cache->blob, BLOB(__u32, cache, blob_name), 0);
	}
	return regs->sp < sp ? WALK_TORN : progress;
}

/* Takes in the Java frames from @first to their entry frame. */
__noinline int java_try_run(struct java_walk *walk __arg_nonnull, __u32 candidate)
{
	int i;

	walk->regs = walk->first;
	walk->kind = JAVA_NATIVE;
	bpf_for(i, 0, MAX_UNWOUND + 1) {
		int progress = java_step(walk, i ? 0 : candidate);

		if (progress != WALK_ON)
			return progress;
	}
	return WALK_TORN;
}

static __always_inline bool java_run(struct java_walk *walk, struct script *script)
{
	__u32 nr = script->head.nr_unwound, flags = walk->flags;
	int candidate;

	bpf_for(candidate, 0, NR_CANDIDATES) {
		script->head.nr_unwound = nr;
		script->is_full = false;
		walk->flags = flags;
		if (java_try_run(walk, candidate) == WALK_DONE)
			return true;
	}
	return false;
}

/* Takes in native frames up to the first of generated code, and gives the index of that, or -1. */
static __always_inline int java_add_native(struct java_walk *walk, struct ustack_basic_frame *frames,
					   __u32 room, __u32 nr, __u32 trust)
{
	int i;

	bpf_for(i, 0, room) {
		struct ustack_basic_frame *frame = &frames[i];

		if (i >= nr)
			break;
		walk->flags = frame->flags & (trust | USTACK_FRAME_EXACT);
		walk->first.pc = frame->address;
		if (java_is_code(&walk->cache, frame->address))
			return i;
		java_add(walk, frame->address, JAVA_NATIVE, 0, 0, 0);
	}
	return -1;
}

/* Takes in the delivery's frames before the first of generated code, and finds its registers. */
__noinline int java_find_first(struct java_walk *walk __arg_nonnull,
			       struct delivery *delivery __arg_nonnull)
{
	struct pt_regs *regs = user_regs(bpf_get_current_task_btf());
	__u32 nr = delivery->sample.nr_frames;
	__u64 index = java_add_native(walk, delivery->frames, BUFFERED_FRAMES, nr, USTACK_FRAME_TRUSTED);

	barrier_var(index);
	if (index >= BUFFERED_FRAMES - 1)
		return false;
	walk->first.sp = delivery->pointers[index];
	walk->first.fp = walk->first.r13 = walk->first.rax = 0;
	if (!index) {
		walk->first.fp = regs->bp;
		walk->first.r13 = regs->r13;
		walk->first.rax = regs->ax;
	} else if (index + 1 < nr && delivery->frames[index + 1].method == USTACK_METHOD_FRAME_POINTER) {
		/* If rbp is of any use in this frame, the module has followed it. */
		walk->first.fp = delivery->pointers[index + 1] - 16;
	}
	return true;
}

/* Has the module walk on from the entry frame at @regs. Gives WALK_ON if that leads to more Java. */
__noinline int java_leave_entry(struct java_walk *walk __arg_nonnull,
				struct script *script __arg_nonnull)
{
	struct java_layout *layout = &walk->cache.layout;
	__u64 fp = walk->regs.fp;
	__u64 anchor = stack_word(fp, CALL_WRAPPER) + layout->wrapper_anchor;
	int nr;

	walk->from.walk = (struct ustack_bpf_walk){ .frame_size = USTACK_FRAME_SIZE_BASIC };
	walk->from.ip = stack_word(fp, 1);
	walk->from.sp = fp + 16;
	walk->from.fp = stack_word(fp, 0);
	if (!walk->from.ip)
		return WALK_TORN;
	nr = bpf_ustack_walk_atomic(&walk->from, sizeof(walk->from), walk->native,
				    sizeof(walk->native));
	script->end = nr < 0 ? USTACK_END_WOULD_WAIT : walk->from.walk.end;
	if (java_add_native(walk, walk->native, JAVA_NATIVE_FRAMES, nr < 0 ? 0 : nr, walk->flags) < 0)
		return WALK_DONE;

	/* The entry frame has kept where Java code last was. */
	walk->first.sp = user_word(anchor + layout->anchor_sp);
	walk->first.fp = user_word(anchor + layout->anchor_fp);
	walk->first.r13 = walk->first.rax = 0;
	return walk->first.sp > fp ? WALK_ON : WALK_TORN;
}

static __always_inline enum progress walk_script(struct script *script, struct runtime_file *file,
						 struct delivery *delivery)
{
	struct java_layout *layout = (struct java_layout *)file->layout;
	struct java_walk *walk = this_cpu(&java_walks);
	int run;

	if (!walk)
		return WALK_TORN;
	walk->cache.layout = *layout;
	walk->cache.low = user_word(script->head.bias + layout->cache_low);
	walk->cache.high = user_word(script->head.bias + layout->cache_high);
	if (!java_find_first(walk, delivery))
		return WALK_NATIVE;
	java_open_cache(&walk->cache, script->head.bias);

	bpf_for(run, 0, MAX_UNWOUND) {
		int progress;

		if (!java_run(walk, script))
			break;
		progress = script->is_full ? WALK_DONE : java_leave_entry(walk, script);
		if (progress != WALK_ON)
			return progress;
	}
	return WALK_TORN;
}

#endif /* TARGET_x86_64 */
