// SPDX-License-Identifier: GPL-2.0
// A frame-pointer program calls through a libc that has none.
// flags: -fno-omit-frame-pointer
// expect: sorter outer main
#define FIRST sorter
#include "case.h"

static int values[2000];

FRAME int compare(const void *a, const void *b)
{
	return *(const int *)a - *(const int *)b;
}

FRAME void sorter(void)
{
	HOT(values[rand() % 2000] = rand(); qsort(values, 2000, sizeof(int), compare));
}
