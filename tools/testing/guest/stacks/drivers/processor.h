/* SPDX-License-Identifier: GPL-2.0 */
/* What following a tracee's calls needs of its processor. */
#ifndef PROCESSOR_H
#define PROCESSOR_H

#include <elf.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/user.h>

enum instruction { OTHER, CALL, RETURN, INDIRECT_JUMP, SIGRETURN, DELIVERY };

static inline unsigned long peek(pid_t tid, unsigned long address)
{
	return ptrace(PTRACE_PEEKDATA, tid, address, 0);
}

static inline void transfer_registers(int request, pid_t tid, struct user_regs_struct *regs)
{
	ptrace(request, tid, NT_PRSTATUS, &(struct iovec){ regs, sizeof(*regs) });
}

#ifdef __aarch64__

#define IP		pc
#define SP		sp
#define BREAKPOINT	0xd4200000UL
#define SVC		0xd4000001

static inline enum instruction decode(pid_t tid, const struct user_regs_struct *regs)
{
	unsigned int code = peek(tid, regs->pc);

	/* bl and blr */
	if (code >> 26 == 0x25 || (code & 0xfffffc1f) == 0xd63f0000)
		return CALL;
	/* ret, retaa and retab, and the br x30 of vfork()'s child */
	if (code >> 16 == 0xd65f || code == 0xd61f03c0)
		return RETURN;
	if (code == SVC && regs->regs[8] == SYS_rt_sigreturn)
		return SIGRETURN;
	return OTHER;
}

/* For a function that has just been entered. */
static inline unsigned long new_return_address(pid_t tid, const struct user_regs_struct *regs)
{
	return regs->regs[30];
}

#else

#define IP		rip
#define SP		rsp
#define BREAKPOINT	0xccUL

static inline enum instruction decode(pid_t tid, const struct user_regs_struct *regs)
{
	unsigned long code = peek(tid, regs->rip);

	/* bnd, rep, notrack, addr32, data16 and REX */
	while (memchr("\xf2\xf3\x3e\x67\x66", code & 0xff, 5) || (code & 0xf0) == 0x40)
		code >>= 8;
	if ((code & 0xff) == 0xe8 || (code & 0x38ff) == 0x10ff)
		return CALL;
	if ((code & 0xff) == 0xc3)
		return RETURN;
	if ((code & 0x38ff) == 0x20ff)
		return INDIRECT_JUMP;
	if ((code & 0xffff) == 0x050f && regs->rax == SYS_rt_sigreturn)
		return SIGRETURN;
	return OTHER;
}

static inline unsigned long new_return_address(pid_t tid, const struct user_regs_struct *regs)
{
	return peek(tid, regs->rsp);
}

#endif
#endif
