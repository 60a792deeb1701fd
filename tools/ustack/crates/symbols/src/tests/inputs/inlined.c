// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Static functions, and calls that are inlined into them. */
#include <stdio.h>

#define ATTRIBUTE(...)	__attribute((__VA_ARGS__))

static int sink;

static __always_inline void folded_inner(int rounds)
{
	while (rounds--)
		sink += puts("inner");
}

static __always_inline void folded_outer(int rounds)
{
	folded_inner(rounds * 3);
	sink++;
}

static ATTRIBUTE(noinline) void hidden(int rounds)
{
	folded_outer(rounds);
	sink--;
}

int main(int count, char **words)
{
	hidden(count);
	return sink;
}
