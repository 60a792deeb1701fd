// SPDX-License-Identifier: GPL-2.0
/* Why the stack of a coroutine ends, which perf does not record. */
#include <ucontext.h>

#include "tracer.h"

static int tracer;
static const struct ut_record *stack;
static uint64_t start_context;

static void body(void)
{
	start_context = (uint64_t)__builtin_return_address(0);
	stack = trace(tracer);
}

CASE(a_stack_from_makecontext_is_whole_at_its_first_frame)
{
	const size_t size = 64 * PAGE;
	ucontext_t here, there;

	tracer = TRACER();
	TRY(getcontext(&there));
	there.uc_stack = (stack_t){ .ss_sp = calloc(1, size), .ss_size = size };
	there.uc_link = &here;
	makecontext(&there, body, 0);
	TRY(swapcontext(&here, &there));

	/* The shadow stack goes on into the calls that were made on the thread's own stack. */
	while (entered.nr && entered.address[entered.nr - 1] != start_context)
		entered.nr--;
	CHECK(entered.nr);
	CHECK_WHOLE(stack, &entered);
}
