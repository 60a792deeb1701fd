// SPDX-License-Identifier: GPL-2.0
/* Requests from near the end of a kernel stack, and measures how far they go. */
#include <linux/mm.h>
#include <linux/uaccess.h>

#include "internal.h"

#define PAINT		0x7061696e74656421UL
/* Just below the stack pointer, the painting function's own calls may run. */
#define UNPAINTED	128

/* Whichever stack this is, a guard page lies below it. Its lowest word may be a canary. */
static unsigned long *bottom_of_stack(void)
{
	unsigned long bottom = current_stack_pointer & PAGE_MASK;
	char byte;

	while (!copy_from_kernel_nofault(&byte, (void *)bottom - 1, 1))
		bottom -= PAGE_SIZE;
	return (unsigned long *)bottom + 1;
}

static noinline notrace __no_sanitize_address void paint(unsigned long *word)
{
	for (; (unsigned long)word < current_stack_pointer - UNPAINTED; word++)
		WRITE_ONCE(*word, PAINT);
}

static noinline notrace __no_sanitize_address u64 painted_bytes(unsigned long *bottom)
{
	unsigned long *word = bottom;

	while (READ_ONCE_NOCHECK(*word) == PAINT)
		word++;
	return (word - bottom + 1) * sizeof(*word);
}

static noinline int descend(struct ut_tracer *tracer, unsigned long *bottom, u32 left)
{
	int result;

	if (current_stack_pointer - (unsigned long)bottom > left) {
		result = descend(tracer, bottom, left);
	} else {
		paint(bottom);
		result = ut_request(tracer, UT_TAG_STEP, NULL);
	}
	/* Keeps the calls from becoming jumps. */
	OPTIMIZER_HIDE_VAR(result);
	return result;
}

int ut_request_on_low_stack(struct ut_tracer *tracer, u32 left, u64 *untouched)
{
	unsigned long *bottom;
	int result;

	if (!IS_ENABLED(CONFIG_VMAP_STACK))
		return -EOPNOTSUPP;

	/* An interrupt would count as part of the request. */
	guard(irqsave)();
	bottom = bottom_of_stack();
	result = descend(tracer, bottom, left);
	*untouched = painted_bytes(bottom);
	return result;
}
