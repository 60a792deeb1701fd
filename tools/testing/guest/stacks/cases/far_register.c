// SPDX-License-Identifier: GPL-2.0
// The frame address is in a register that a function two calls further in saved and reused.
// expect: spinner reuser between anchored outer main
#define FIRST anchored
#include "case.h"

FRAME void spinner(void)
{
	HOT(KEEP());
}

FRAME void reuser(void)
{
#ifdef __aarch64__
	asm volatile("mov x19, #0" ::: "x19");
#else
	asm volatile("xor %%r12d, %%r12d" ::: "r12");
#endif
	spinner();
	KEEP();
}

FRAME void between(void)
{
	reuser();
	KEEP();
}

asm(".text\n"
".type anchored, @function\n"
"anchored: .cfi_startproc\n"
#ifdef __aarch64__
"	stp x19, x30, [sp, #-16]!; .cfi_def_cfa_offset 16\n"
"	.cfi_offset x19, -16; .cfi_offset x30, -8\n"
"	mov x19, sp; .cfi_def_cfa_register x19\n"
"	sub x0, sp, #1000; and sp, x0, #-256\n"
"	bl between\n"
"	mov sp, x19; .cfi_def_cfa_register sp\n"
"	ldp x19, x30, [sp], #16; .cfi_def_cfa_offset 0; .cfi_restore x19; .cfi_restore x30\n"
#else
"	push %r12; .cfi_adjust_cfa_offset 8; .cfi_offset r12, -16\n"
"	mov %rsp, %r12; .cfi_def_cfa_register r12\n"
"	sub $1000, %rsp; and $-256, %rsp\n"
"	call between\n"
"	mov %r12, %rsp; .cfi_def_cfa_register rsp\n"
"	pop %r12; .cfi_adjust_cfa_offset -8\n"
#endif
"	ret; .cfi_endproc; .size anchored, .-anchored\n");
