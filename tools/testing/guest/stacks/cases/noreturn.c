// SPDX-License-Identifier: GPL-2.0
// A call is a function's last instruction, so its return address is the next function's first.
// expect: spinner ends_in_call outer main
#define FIRST ends_in_call
#include "case.h"

FRAME void spinner(void)
{
	HOT(KEEP());
	exit(0);
}

asm(".text\n"
".type ends_in_call, @function\n"
"ends_in_call: .cfi_startproc\n"
#ifdef __aarch64__
"	str x30, [sp, #-80]!; .cfi_def_cfa_offset 80; .cfi_offset x30, -80\n"
"	bl spinner\n"
#else
"	sub $72, %rsp; .cfi_adjust_cfa_offset 72\n"
"	call spinner\n"
#endif
"	.cfi_endproc; .size ends_in_call, .-ends_in_call\n"
".type neighbour, @function\n"
"neighbour: .cfi_startproc; ret; .cfi_endproc; .size neighbour, .-neighbour\n");
