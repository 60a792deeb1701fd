/* SPDX-License-Identifier: GPL-2.0 */
/* See assembly.h. */
#include <sys/syscall.h>

#define REMEMBER_STATE	0x0a

	.text

.macro function name
	.globl \name
	.type \name, %function
\name:
.endm

/* With a frame of 32 bytes: call x0, with our return address on the shadow stack. */
.macro call_shadowed after
	str x0, [sp, 16]
	mov x1, x30
	bl __cyg_profile_func_enter
	ldr x0, [sp, 16]
	blr x0
	.ifnb \after
	.globl \after
\after:
	.endif
	bl __cyg_profile_func_exit
.endm

function call_without_table
	stp x29, x30, [sp, -32]!
	mov x29, sp
	call_shadowed after_call_without_table
	ldp x29, x30, [sp], 32
	ret

.macro liar name
function \name
	.cfi_startproc
	.cfi_offset x30, 24
.endm

.macro end_liar
	stp x29, x30, [sp, -32]!
	mov x29, 1
	adr x1, 1f - 4
	str x1, [sp, 24]
	call_shadowed
1:	ldp x29, x30, [sp], 32
	ret
	.cfi_endproc
.endm

/* Its return address is that of its own call, for ever. */
liar call_with_frame_of_no_size
end_liar

#include "../expressions.S"

liar call_with_endless_states
	.rept 20000
	.cfi_escape REMEMBER_STATE
	.endr
end_liar

liar call_with_signal_frame_of_itself
	.cfi_signal_frame
end_liar

/* A guess would see through a move, and find the real stack. */
.macro syscall_elsewhere
	stp x29, x30, [sp, -16]!
	mov x9, sp
	mvn x9, x9
	mov sp, x3
	mov x29, x4
	mov x30, xzr
	svc 0
	mvn x9, x9
	mov sp, x9
	ldp x29, x30, [sp], 16
	ret
.endm

function ioctl_on_chain
	mov x8, SYS_ioctl
	syscall_elsewhere

function ioctl_on_stack
	.cfi_startproc
	.cfi_def_cfa_offset 8
	.cfi_offset x30, -8
	mov x8, SYS_ioctl
1:	syscall_elsewhere

function syscall_on_stack
	mov x8, x4
	mov x4, 1
	b 1b
	.cfi_endproc

function repeat_syscall
	mov x8, x0
	str x1, [sp, -16]!
1:	mov x1, xzr
	svc 0
	ldr x1, [sp]
	sub x1, x1, 1
	str x1, [sp]
	cbnz x1, 1b
	add sp, sp, 16
	ret

	.section .note.GNU-stack, "", %progbits
