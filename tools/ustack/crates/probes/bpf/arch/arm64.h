/* SPDX-License-Identifier: GPL-2.0 OR MIT */
#ifndef USTACK_ARCH_ARM64_H
#define USTACK_ARCH_ARM64_H

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct pt_regs {
	__u64 regs[31];
	__u64 sp;
	__u64 pc;
	__u64 pstate;
	__s32 syscallno;
};

#pragma clang attribute pop

/* How many words of the kernel's struct pt_regs are the program's registers. */
#define REGS_WORDS		34
#define REGS_IP(from)		((from)->pc)
#define REGS_SP(from)		((from)->sp)
#define REGS_FIRST(from)	((from)->regs[0])
#define REGS_SECOND(from)	((from)->regs[1])
#define REGS_THIRD(from)	((from)->regs[2])
#define REGS_RESULT(from)	((from)->regs[0])

#define PSR_MODE32_BIT		0x10
/* Larger than the frame of any allocator's function. */
#define MAX_FRAME_WORDS		512

static bool may_be_in_futex(struct pt_regs *regs)
{
	int nr = regs->syscallno;

	/* futex_waitv and futex_wait */
	if (nr == 449 || nr == 455)
		return true;
	/* futex, futex_time64 and restart_syscall */
	if (regs->pstate & PSR_MODE32_BIT)
		return nr == 240 || nr == 422 || nr == 0;
	return nr == 98 || nr == 128;
}

static __always_inline __u64 return_address(struct pt_regs *regs)
{
	return regs->regs[30];
}

/* Whether the frame from @bottom to @top holds @address, with or without a signature. */
__noinline int frame_holds(__u64 bottom, __u64 top, __u64 address)
{
	int i;

	bpf_for(i, 1, MAX_FRAME_WORDS) {
		__u64 at = top - i * sizeof(__u64);

		if (at < bottom)
			break;
		/* A signature can begin at bit 39. */
		if (!((fetch_word(at) ^ address) << (64 - 39)))
			return true;
	}
	return false;
}

/* A function that has called another has saved its return address. One that jumped has not. */
static __always_inline bool is_within_call(struct pt_regs *regs, __u64 sp, __u64 address)
{
	if (regs->sp >= sp)
		return regs->sp == sp && return_address(regs) == address;
	return frame_holds(regs->sp, sp, address);
}

#endif /* USTACK_ARCH_ARM64_H */
