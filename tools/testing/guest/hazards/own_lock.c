// SPDX-License-Identifier: GPL-2.0
/* Walks of the current task while that task holds its own mmap_lock. */
#include "assembly.h"
#include "library.h"

static const unsigned int locks[] = { UT_WRITE_LOCKED, UT_READ_LOCKED };
static unsigned int op;
static int tracer;

/* The signal only turns a deadlock into a failure. */
static void start(void)
{
	alarm(scale(60, 300));
	tracer = TRACER();
	/* Under the lock, no walk waits for a table. */
	run_step(tracer, UT_WALK, 64);
	one_stack(tracer);
}

static void walk(void)
{
	CHECK_OP(run_step(tracer, op, 64).result, >, 0);
	CHECK_WHOLE(one_stack(tracer), &entered);
}

CASE(the_stack_is_whole_even_through_a_new_file)
{
	start();
	enter_scratch();
	for (unsigned int i = 0; i < ARRAY_SIZE(locks); i++) {
		const char *path = text("./%u.so", i);

		write_library(path, NARROW);
		op = UT_WALK | locks[i];
		open_library(path).hop(walk);
	}
}

CASE(the_kernels_own_interface_gets_all_addresses)
{
	needs_deferred();
	start();
	for (unsigned int i = 0; i < ARRAY_SIZE(locks); i++) {
		TRY(munmap(map(PAGE, MAP_PRIVATE | MAP_ANONYMOUS, -1), PAGE));
		CHECK_EQ(run_step(tracer, UT_FAULTABLE | locks[i], 0).result, 0);
		CHECK_EQ(one_stack(tracer)->nr, entered.nr);
	}
}

CASE(a_page_that_needs_the_lock_ends_the_stack)
{
	char *untouched = map(PAGE, MAP_PRIVATE | MAP_ANONYMOUS, -1);

	start();
	for (unsigned int i = 0; i < ARRAY_SIZE(locks); i++) {
		struct ut_step step = { .op = UT_WALK | locks[i], .arg = 64 };
		struct ut_run run = { (uint64_t)&step, 1 };

		CHECK_EQ(ioctl_on_stack(tracer, UT_RUN, &run, untouched, NULL), 0);
		CHECK_EQ(step.result, 1);
		CHECK_EQ(one_stack(tracer)->end, USTACK_END_WOULD_WAIT);
	}
}
