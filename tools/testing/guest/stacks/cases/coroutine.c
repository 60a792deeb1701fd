// SPDX-License-Identifier: GPL-2.0
// The stack is one that makecontext() made on the heap.
// expect: spinner body *
// ends: (context)
#define FIRST start
#include "case.h"
#include <ucontext.h>

FRAME void spinner(void)
{
	HOT(KEEP());
}

FRAME void body(void)
{
	spinner();
	KEEP();
}

FRAME void start(void)
{
	ucontext_t here, there;

	getcontext(&there);
	there.uc_stack = (stack_t){ .ss_sp = malloc(65536), .ss_size = 65536 };
	there.uc_link = &here;
	makecontext(&there, body, 0);
	swapcontext(&here, &there);
}
