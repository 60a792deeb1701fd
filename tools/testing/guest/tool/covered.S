/* SPDX-License-Identifier: GPL-2.0 */
/* Functions of known sizes, one for each way of unwinding. */

.macro function name, size, first:vararg
	.text
	.balign	64
	.globl	\name
	.type	\name, @function
\name:
	\first
	.fill	\size - 1 - (. - \name), 1, 0xf8	/* clc */
	ret
	.size	\name, \size
.endm

.macro described name, size, first:vararg
	.balign	64
	.cfi_startproc
	function \name, \size, \first
	.cfi_endproc
.endm

	.text
	described _start, 4000, clc
	/* SFrame cannot say this. */
	described from_rbx, 3000, .cfi_def_cfa %rbx, 8
	function framed, 2000, .byte 0x55, 0x48, 0x89, 0xe5
	function bare, 1000, clc

	.section .note.GNU-stack, "", @progbits
