/* SPDX-License-Identifier: GPL-2.0 */
/* See assembly.h. */
#include <sys/syscall.h>

#define REMEMBER_STATE	0x0a

	.text

.macro function name
	.globl \name
	.type \name, @function
\name:
.endm

/* With one word pushed: call %rdi, with our return address on the shadow stack. */
.macro call_shadowed after
	push %rdi
	push %rdi
	mov 24(%rsp), %rsi
	call __cyg_profile_func_enter
	call *(%rsp)
	.ifnb \after
	.globl \after
\after:
	.endif
	call __cyg_profile_func_exit
	add $16, %rsp
.endm

function call_without_table
	push %rbp
	mov %rsp, %rbp
	call_shadowed after_call_without_table
	pop %rbp
	ret

.macro liar name
function \name
	.cfi_startproc
.endm

.macro end_liar
	push %rbp
	mov $1, %ebp
	call_shadowed
	pop %rbp
	ret
	.cfi_endproc
.endm

/* Its return address is that of its own call, for ever. */
liar call_with_frame_of_no_size
	.cfi_def_cfa_offset 0
end_liar

#include "../expressions.S"

liar call_with_endless_states
	.cfi_def_cfa_offset 0
	.rept 20000
	.cfi_escape REMEMBER_STATE
	.endr
end_liar

liar call_with_signal_frame_of_itself
	.cfi_signal_frame
	.cfi_def_cfa_offset 0
end_liar

.macro syscall_elsewhere
	push %rbx
	push %rbp
	mov %rsp, %rbx
	mov %rcx, %rsp
	mov %r8, %rbp
	syscall
	/* A guess would see through a move, and find the real stack. */
	xchg %rbx, %rsp
	pop %rbp
	pop %rbx
	ret
.endm

function ioctl_on_chain
	mov $SYS_ioctl, %eax
	syscall_elsewhere

function ioctl_on_stack
	.cfi_startproc
	mov $SYS_ioctl, %eax
1:	syscall_elsewhere

function syscall_on_stack
	mov %r8, %rax
	mov $1, %r8d
	jmp 1b
	.cfi_endproc

function repeat_syscall
	push %rsi
1:	mov %rdi, %rax
	syscall
	decq (%rsp)
	jnz 1b
	pop %rsi
	ret

	.section .note.GNU-stack, "", @progbits
