// SPDX-License-Identifier: GPL-2.0
/*
 * A library of different functions, with frames of 16 sizes that save none to
 * five registers. The Makefile writes links.h, which has a LINK() for each.
 */
#include "chain.h"

#define SAVE(condition, ...) ({ if (condition) asm volatile("" ::: __VA_ARGS__); })

#define LINK(n)								\
static void link_##n(const struct link *next)				\
{									\
	char pad[8 + 16 * (n / 16)];					\
									\
	SAVE(n % 4 > 0, "rbx");						\
	SAVE(n % 4 > 1, "r12", "r13");					\
	SAVE(n % 4 > 2, "r14", "r15");					\
	next->call(next + 1);						\
	asm volatile("" :: "r"(pad), "i"(n) : "memory");		\
}
#include "links.h"
#undef LINK

const struct link links[LINKS] = {
#define LINK(n) { link_##n },
#include "links.h"
};
