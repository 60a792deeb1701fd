/* SPDX-License-Identifier: GPL-2.0 OR MIT */
#ifndef USTACK_ARCH_X86_H
#define USTACK_ARCH_X86_H

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct pt_regs {
	unsigned long r13;
	unsigned long bp;
	unsigned long ax;
	unsigned long dx;
	unsigned long si;
	unsigned long di;
	unsigned long ip;
	unsigned long sp;
	unsigned long cs;
	unsigned long orig_ax;
};

#pragma clang attribute pop

/* How many words of the kernel's struct pt_regs are the program's registers. */
#define REGS_WORDS		21
#define REGS_IP(from)		((from)->ip)
#define REGS_SP(from)		((from)->sp)
#define REGS_FIRST(from)	((from)->di)
#define REGS_SECOND(from)	((from)->si)
#define REGS_THIRD(from)	((from)->dx)
#define REGS_RESULT(from)	((from)->ax)

static bool may_be_in_futex(struct pt_regs *regs)
{
	const __u16 user32_cs = 0x23;
	unsigned long nr = regs->orig_ax;

	/* futex_waitv and futex_wait */
	if (nr == 449 || nr == 455)
		return true;
	/* futex, futex_time64 and restart_syscall */
	if ((__u16)regs->cs == user32_cs)
		return nr == 240 || nr == 422 || nr == 0;
	return nr == 202 || nr == 219;
}

static __always_inline __u64 return_address(struct pt_regs *regs)
{
	return fetch_word(regs->sp);
}

/* A call that longjmp() has left soon has its return address overwritten. */
static __always_inline bool is_within_call(struct pt_regs *regs, __u64 sp, __u64 address)
{
	return regs->sp <= sp && fetch_word(sp) == address;
}

#endif /* USTACK_ARCH_X86_H */
