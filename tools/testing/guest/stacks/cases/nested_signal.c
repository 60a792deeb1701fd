// SPDX-License-Identifier: GPL-2.0
// A signal interrupts the handler of another.
// expect: second * * first * * outer main
#define FIRST trap
#include "case.h"

FRAME void second(int number)
{
	HOT(KEEP());
	exit(0);
}

FRAME void divide(void)
{
	asm volatile("xor %%ecx, %%ecx; div %%ecx" ::: "rax", "rcx", "rdx");
}

FRAME void first(int number)
{
	divide();
	KEEP();
}

FRAME void trap(void)
{
	asm volatile("ud2");
}

__attribute__((constructor)) static void install(void)
{
	signal(SIGILL, first);
	signal(SIGFPE, second);
}
