/* SPDX-License-Identifier: GPL-2.0 */
/* FUNCTIONS functions that nothing calls: they make a library's tables large. */
	.text
	.rept	FUNCTIONS
	.cfi_startproc
	push	%rbx
	.cfi_adjust_cfa_offset 8
	pop	%rbx
	.cfi_adjust_cfa_offset -8
	ret
	.cfi_endproc
	.endr
	.section .note.GNU-stack, "", @progbits
