/* SPDX-License-Identifier: GPL-2.0 */
/* Enough functions for an index that nearly fills the smallest cache. */

	.text
	.rept 10000
	.cfi_startproc
	ret
	.cfi_endproc
	.endr

	.section .note.GNU-stack, "", @progbits
