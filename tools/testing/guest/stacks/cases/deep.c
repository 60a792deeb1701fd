// SPDX-License-Identifier: GPL-2.0
// Four hundred frames: more than perf shows by default.
// expect: descend start outer main
#define FIRST start
#include "case.h"

FRAME void descend(int depth)
{
	if (depth)
		descend(depth - 1);
	else
		HOT(KEEP());
	KEEP();
}

FRAME void start(void)
{
	descend(400);
	KEEP();
}
