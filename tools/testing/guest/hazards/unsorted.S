/* SPDX-License-Identifier: GPL-2.0 */
/* As many FUNCTIONS as it takes to give an index some size. */

	.text
	.rept FUNCTIONS
	.cfi_startproc
	ret
	.cfi_endproc
	.endr

	.section .note.GNU-stack, "", @progbits
