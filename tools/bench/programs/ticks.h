/* SPDX-License-Identifier: GPL-2.0 */
/* Under tools/vm --icount, a tick of the time-stamp counter is one instruction. */
#ifndef TICKS_H
#define TICKS_H

#include <stdlib.h>

static inline long ticks(void)
{
	return __builtin_ia32_rdtsc();
}

static inline int ascending(const void *a, const void *b)
{
	return (*(const long *)a > *(const long *)b) - (*(const long *)a < *(const long *)b);
}

/* Leaves out the rounds in which an interrupt landed. */
static inline long median(long *values, int count)
{
	qsort(values, count, sizeof(*values), ascending);
	return values[count / 2];
}

#endif
