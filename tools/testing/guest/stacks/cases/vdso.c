// SPDX-License-Identifier: GPL-2.0
// Time goes to the vDSO, which has no file behind it.
// expect: poller outer main
#define FIRST poller
#include "case.h"
#include <time.h>

FRAME void poller(void)
{
	struct timespec now;

	HOT(clock_gettime(CLOCK_MONOTONIC_COARSE, &now));
}
