// SPDX-License-Identifier: GPL-2.0
/*
 * A library with an allocator of its own, in two versions. Where the old one has the
 * allocator, the new one has arithmetic that a misplaced breakpoint would spoil.
 */
#include "known.h"

static __always_inline unsigned long scramble(unsigned long x)
{
	for (int i = 0; i < 100; i++) {
		x ^= x << 13;
		x ^= x >> 7;
		x += 0x1122334455667788;
	}
	hit();
	return x;
}

#ifdef IS_NEW
FRAME unsigned long new_code(unsigned long x)
{
	return scramble(x);
}
#endif

FRAME void *je_malloc(size_t size)
{
	static char pool[1 << 16];
	static size_t used;

	used += size;
	return pool + used - size;
}

#ifndef IS_NEW
FRAME unsigned long old_code(unsigned long x)
{
	return scramble(x);
}
#endif

FRAME unsigned long use_plugin(void)
{
	MUST(je_malloc(333));
#ifdef IS_NEW
	return new_code(1);
#else
	return old_code(1);
#endif
}
