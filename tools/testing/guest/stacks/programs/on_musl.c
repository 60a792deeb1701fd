// SPDX-License-Identifier: GPL-2.0
/* Ordinary calls into musl, which has neither tables nor frame pointers. */
#include <stdio.h>
#include <stdlib.h>

#include "../frame.h"

static int numbers[] = { 4, 1, 3, 2 };
static char text[64];

FRAME int order(const void *a, const void *b)
{
	return *(const int *)a - *(const int *)b;
}

FRAME void sorter(void)
{
	qsort(numbers, sizeof(numbers) / sizeof(*numbers), sizeof(*numbers), order);
	KEEP();
}

FRAME void printer(void)
{
	snprintf(text, sizeof(text), "%d %.1f %s", numbers[0], 1.5 * numbers[1], "x");
	KEEP();
}

int main(void)
{
	sorter();
	printer();
	return 0;
}
