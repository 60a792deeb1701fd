/* SPDX-License-Identifier: GPL-2.0 */
/* Functions whose first instructions make the kernel treat a uprobe in each of its ways. */
void pushes(void);
void idles(void);
void untabled(void);

asm(".text\n"
".type pushes, @function\n"
"pushes: .cfi_startproc\n"
"	stp x29, x30, [sp, #-32]!; .cfi_def_cfa_offset 32\n"
"	.cfi_offset x29, -32; .cfi_offset x30, -24\n"
"	ldp x29, x30, [sp], #32; .cfi_def_cfa_offset 0; .cfi_restore x29; .cfi_restore x30\n"
"	ret; .cfi_endproc; .size pushes, .-pushes\n"
".type idles, @function\n"
"idles: .cfi_startproc; nop; ret; .cfi_endproc; .size idles, .-idles\n"
".type untabled, @function\n"
"untabled: stp x29, x30, [sp, #-16]!; mov x29, sp; ldp x29, x30, [sp], #16; ret\n"
"	.size untabled, .-untabled\n");

FRAME void recurses(int depth)
{
	if (depth)
		recurses(depth - 1);
	KEEP();
}

FRAME void driver(void)
{
	HOT_PROBED(pushes(); idles(); untabled(); recurses(2));
}
