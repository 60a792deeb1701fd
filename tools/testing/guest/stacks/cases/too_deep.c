// SPDX-License-Identifier: GPL-2.0
// A thousand frames: more than the kernel gives perf room for.
// expect: descend * descend
// ends: descend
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
	descend(1000);
	KEEP();
}
