// SPDX-License-Identifier: GPL-2.0
/* Prints the offset in libc to which a function that makecontext() started returns. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <ucontext.h>

static void report(void)
{
	void *caller = __builtin_return_address(0);
	Dl_info object;

	dladdr(caller, &object);
	printf("%td\n", caller - object.dli_fbase);
}

int main(void)
{
	static char stack[65536];
	ucontext_t here, there;

	getcontext(&there);
	there.uc_stack = (stack_t){ .ss_sp = stack, .ss_size = sizeof(stack) };
	there.uc_link = &here;
	makecontext(&there, report, 0);
	return swapcontext(&here, &there);
}
