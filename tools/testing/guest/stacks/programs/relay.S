/* SPDX-License-Identifier: GPL-2.0 */
/* relay(callee) calls it from a frame of SIZE bytes. Only the tables tell two builds apart. */
	.text
	.globl	relay
	.type	relay, @function
relay:	.cfi_startproc
	sub	$SIZE, %rsp
	.cfi_adjust_cfa_offset SIZE
	call	*%rdi
	add	$SIZE, %rsp
	.cfi_adjust_cfa_offset -SIZE
	ret
	.cfi_endproc
	.size	relay, . - relay
	.section .note.GNU-stack, "", @progbits
