/* SPDX-License-Identifier: GPL-2.0 */
/* Functions whose tables have hostile expressions, for each architecture's assembly.S. */
#define DEF_CFA_EXPRESSION	0x0f
#define OP_CONST1S		0x09
#define OP_DIV			0x1b
#define OP_SKIP			0x2f
#define OP_LIT0			0x30

liar call_with_endless_expression
	.cfi_escape DEF_CFA_EXPRESSION, 3, OP_SKIP, 0xfd, 0xff
end_liar

liar call_with_growing_expression
	.cfi_escape DEF_CFA_EXPRESSION, 4, OP_LIT0, OP_SKIP, 0xfc, 0xff
end_liar

liar call_with_division_by_zero
	.cfi_escape DEF_CFA_EXPRESSION, 3, OP_LIT0 + 1, OP_LIT0, OP_DIV
end_liar

liar call_with_kernel_address
	.cfi_escape DEF_CFA_EXPRESSION, 2, OP_CONST1S, 0x80
end_liar
