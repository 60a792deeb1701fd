/* SPDX-License-Identifier: GPL-2.0 */
/* Functions whose first instructions make the kernel treat a uprobe in each of its ways. */

void pushes(void);
void subtracts(void);
void idles(void);
void idles_long(void);
void untabled(void);
asm(".text\n"
".type pushes, @function\n"
"pushes: .cfi_startproc\n"
"	push %rbx; .cfi_adjust_cfa_offset 8\n"
"	pop %rbx; .cfi_adjust_cfa_offset -8\n"
"	ret; .cfi_endproc; .size pushes, .-pushes\n"
".type subtracts, @function\n"
"subtracts: .cfi_startproc\n"
"	sub $40, %rsp; .cfi_adjust_cfa_offset 40\n"
"	add $40, %rsp; .cfi_adjust_cfa_offset -40\n"
"	ret; .cfi_endproc; .size subtracts, .-subtracts\n"
".balign 16; .type idles, @function\n"
"idles: .cfi_startproc\n"
"	.byte 0x0f, 0x1f, 0x44, 0x00, 0x00\n"
"	ret; .cfi_endproc; .size idles, .-idles\n"
".balign 16; .type idles_long, @function\n"
"idles_long: .cfi_startproc\n"
"	.byte 0x66, 0x2e, 0x0f, 0x1f, 0x84, 0x00, 0x00, 0x00, 0x00, 0x00\n"
"	ret; .cfi_endproc; .size idles_long, .-idles_long\n"
".type untabled, @function\n"
"untabled: push %rbp; mov %rsp, %rbp; pop %rbp; ret; .size untabled, .-untabled\n");

FRAME void recurses(int depth)
{
	if (depth)
		recurses(depth - 1);
	KEEP();
}

FRAME void driver(void)
{
	HOT_PROBED(pushes(); subtracts(); idles(); idles_long(); untabled(); recurses(2));
}
