/* SPDX-License-Identifier: GPL-2.0 OR MIT */
#ifndef USTACK_JAVA_INNERMOST_H
#define USTACK_JAVA_INNERMOST_H

/*
 * Where the caller is of code that has no whole frame: a prologue, an epilogue or
 * a stub. HotSpot keeps no record of that, so there are a few candidates, the
 * likeliest first. One counts only if the walk gets from it to an entry frame.
 */
#include "code_cache.h"

#define NR_CANDIDATES	7
#define STUB_PUSHES	48

struct java_registers {
	__u64	pc;
	__u64	sp;
	__u64	fp;
	/* These two are known only where the task itself stopped. */
	__u64	r13;
	__u64	rax;
};

static __always_inline __u64 stack_word(__u64 base, int index)
{
	return user_word(base + (__s64)index * sizeof(__u64));
}

/* Returns to the address that lies just below @sp. */
static __always_inline bool java_return(struct java_registers *regs, __u64 sp, __u64 fp)
{
	regs->pc = stack_word(sp, -1);
	regs->sp = sp;
	regs->fp = fp;
	return true;
}

/* The same, with the caller's rbp below that. Compiled code saves it there too. */
static __always_inline bool java_leave(struct java_registers *regs, __u64 sp)
{
	return java_return(regs, sp, stack_word(sp, -2));
}

static __always_inline __u64 java_frame_size(struct java_cache *cache)
{
	return BLOB(__u32, cache, blob_frame_size) * sizeof(__u64);
}

static __always_inline __u64 java_frame_complete(struct java_cache *cache)
{
	return BLOB(__u64, cache, blob_code_begin) + BLOB(__s32, cache, blob_frame_complete);
}

/* Whether a method has yet to make its frame, or has popped it. @code[4] is at its pc. */
static __always_inline bool java_is_bare(const __u8 *code)
{
	const __u8 *at = code + 4;

	return at[0] == 0x55 ||							/* push %rbp */
	       at[0] == 0xc3 ||							/* ret */
	       (at[0] == 0x89 && at[1] == 0x84 && at[2] == 0x24 && at[6] == 0xff) ||	/* stack bang */
	       (at[0] == 0x49 && at[1] == 0x3b && at[2] == 0xa7 && at[-1] == 0x5d) ||	/* poll */
	       (at[0] == 0x0f && (at[1] & 0xf0) == 0x80 && at[6] == 0xc3) ||	/* jcc; ret */
	       (at[0] == 0x49 && at[2] == 0x7f && at[-1] == 0xc9);		/* leave; cmp */
}

/* For an nmethod that was stopped at any instruction. Sets @has_frame if it is in its body. */
__noinline int java_leave_nmethod(struct java_cache *cache __arg_nonnull,
				  struct java_registers *regs __arg_nonnull, __u32 candidate,
				  __u32 *has_frame __arg_nonnull)
{
	__u64 size = java_frame_size(cache), sp = regs->sp;
	bool in_prologue = regs->pc < java_frame_complete(cache);
	__u8 code[12], *at = code + 4;

	*has_frame = candidate < 3 && !in_prologue;
	/* C1's code pushes a word or two for some of its stubs. */
	if (candidate == 1 || candidate == 2)
		return size && java_leave(regs, sp + size + candidate * sizeof(__u64));
	if (candidate > 3 || !read_user(code, sizeof(code), regs->pc - 4))
		return false;

	if (candidate == 3 || !size || regs->pc <= BLOB(__u64, cache, nmethod_entry) ||
	    java_is_bare(code)) {
		*has_frame = false;
		return java_return(regs, sp + 8, regs->fp);
	}
	/* pop %rbp */
	if (at[0] == 0x5d) {
		*has_frame = false;
		return java_leave(regs, sp + 16);
	}
	if (in_prologue && at[0] == 0x48) {
		/* push %rbp, and perhaps mov %rsp, %rbp */
		if (at[-1] == 0x55 || (at[-4] == 0x55 && at[-3] == 0x48 && at[-1] == 0xec))
			return java_leave(regs, sp + 16);
		/* sub $N, %rsp */
		if (at[2] == 0xec)
			return java_return(regs, sp + 8, regs->fp);
		/* mov %rbp, N(%rsp) */
		if (at[1] == 0x89 && at[3] == 0x24)
			return java_return(regs, sp + size, regs->fp);
	}
	return java_leave(regs, sp + size);
}

/* Whether @address follows a call into the blob that was found last. */
__noinline int java_calls_blob(struct java_cache *cache __arg_nonnull, __u64 address)
{
	struct {
		__u8 before[5];
		__u64 far;	/* mov $far, %r10; call *%r10 */
		__u8 call[3];
	} __attribute((packed)) code;
	__s32 near;

	if (!java_is_code(cache, address) || !read_user(&code, sizeof(code), address - sizeof(code)))
		return false;
	if (code.call[0] == 0x41 && code.call[1] == 0xff && java_is_in_blob(cache, code.far))
		return true;
	near = (code.far >> 56) | (code.call[0] << 8) | (code.call[1] << 16) | (code.call[2] << 24);
	return (__u8)(code.far >> 48) == 0xe8 && java_is_in_blob(cache, address + near);
}

/*
 * From a call of an interpreted method until its frame is made, and in adapters,
 * r13 has the caller's stack pointer. At other times it points to a bytecode.
 */
static __always_inline bool java_is_entering(struct java_registers *regs)
{
	return regs->r13 - regs->sp < 1 << 16;
}

__noinline int java_leave_entering(struct java_cache *cache __arg_nonnull,
				   struct java_registers *regs __arg_nonnull)
{
	__u64 top = stack_word(regs->sp, 0), next = stack_word(regs->sp, 1);

	if (!java_is_entering(regs))
		return false;
	if (regs->fp - regs->sp < FIXED_WORDS * sizeof(__u64) &&
	    java_is_code(cache, stack_word(regs->fp, 1)))
		java_leave(regs, regs->fp + 16);
	else if (java_is_code(cache, top))
		regs->pc = top;
	else
		regs->pc = top == regs->fp && java_is_code(cache, next) ? next : regs->rax;
	regs->sp = regs->r13;
	return true;
}

/* For a stub that has pushed some registers, and whose caller has pushed @arguments bytes. */
__noinline int java_leave_pushes(struct java_cache *cache __arg_nonnull,
				 struct java_registers *regs __arg_nonnull, __u64 arguments)
{
	int i;

	bpf_for(i, 1, STUB_PUSHES) {
		if (java_calls_blob(cache, stack_word(regs->sp, i))) {
			java_return(regs, regs->sp + (i + 1) * sizeof(__u64), regs->fp);
			regs->sp += arguments;
			return true;
		}
	}
	return false;
}

/* A stub that has called C++ mostly has the frame that its blob says. One that runs may not. */
__noinline int java_leave_stub(struct java_cache *cache __arg_nonnull,
			       struct java_registers *regs __arg_nonnull, __u32 candidate,
			       __u32 is_running)
{
	__u64 size = java_frame_size(cache), by_fp = stack_word(regs->fp, 1);

	switch (candidate) {
	case 0:
		/* rbp may as well be left over from an older frame, or be data. */
		return regs->fp >= regs->sp && java_calls_blob(cache, by_fp) &&
		       java_leave(regs, regs->fp + 16);
	case 1:
		return is_running && java_return(regs, regs->sp + 8, regs->fp);
	case 2:
		return size && java_leave(regs, regs->sp + size);
	case 3:
		return java_leave_pushes(cache, regs, 0);
	case 4:
		return java_leave_pushes(cache, regs, 16);
	case 5:
		return java_leave_entering(cache, regs);
	default:
		/* The interpreter jumps to some stubs, and calls others through a register. */
		return regs->fp - regs->sp < 512 && java_is_interpreter(cache, by_fp) &&
		       java_leave(regs, regs->fp + 16);
	}
}

#endif /* USTACK_JAVA_INNERMOST_H */
