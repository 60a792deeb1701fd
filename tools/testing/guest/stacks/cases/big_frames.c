// SPDX-License-Identifier: GPL-2.0
// Ten frames of 64 KiB each: more stack than any copy of it holds.
// expect: descend start outer main
#define FIRST start
#include "case.h"

FRAME void descend(int depth)
{
	char pad[65536];

	pad[depth] = 1;
	ESCAPE(pad);
	if (depth)
		descend(depth - 1);
	else
		HOT(KEEP());
	KEEP();
}

FRAME void start(void)
{
	descend(10);
	KEEP();
}
