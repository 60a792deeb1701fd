// SPDX-License-Identifier: GPL-2.0
// An over-aligned local beside a variable-length array: the frame address is loaded from the stack.
// expect: driver outer main
#define FIRST driver
#include "case.h"

FRAME void use(char *a, char *b)
{
	*a = *b;
}

FRAME void realigned(int n)
{
	_Alignas(64) char aligned[64] = { 0 };
	char variable[n];

	use(variable, aligned);
	KEEP();
}

FRAME void driver(void)
{
	HOT(realigned(40));
}
