/* SPDX-License-Identifier: GPL-2.0 */
/* The least that a program can do. */
#include <asm/unistd.h>

	.globl	_start
_start:	mov	$__NR_exit_group, %eax
	xor	%edi, %edi
	syscall
	.section .note.GNU-stack, "", @progbits
