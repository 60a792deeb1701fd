// SPDX-License-Identifier: GPL-2.0
/* Each allocation failing in turn, by the kernel's fault injection. */
#include "library.h"

static int tracer, nth;
static enum ut_op op;
static bool failed;
static struct ut_step step;

static void allow_faults(void)
{
	set_file("/sys/kernel/debug/failslab/ignore-gfp-wait", "0");
	set_file("/sys/kernel/debug/failslab/verbose", "0");
	set_file("/sys/kernel/debug/fail_page_alloc/ignore-gfp-wait", "0");
	set_file("/sys/kernel/debug/fail_page_alloc/min-order", "0");
	set_file("/sys/kernel/debug/fail_page_alloc/verbose", "0");
}

/* Have this thread's nth allocation in @run fail, and note whether it made that many. */
static void with_fault(void (*run)(void))
{
	int fd = TRY(open("/proc/thread-self/fail-nth", O_RDWR));
	char number[16], left[16] = "";

	TRY(write(fd, number, sprintf(number, "%d", nth)));
	run();
	TRY(pread(fd, left, sizeof(left) - 1, 0));
	TRY(write(fd, "0", 1));
	close(fd);
	failed = !atoi(left);
}

static void take_step(void)
{
	step = run_step(tracer, op, SHADOW_DEPTH);
}

static void take_step_with_fault(void)
{
	/* Touch the pages first, so that no page fault uses up the failure. */
	run_step(tracer, UT_MIGRATE, 0);
	with_fault(take_step);
}

/* A new thread in a new load of the module has nothing allocated for it yet. */
static void *walk_cold(void *library)
{
	struct log log;

	((struct library *)library)->hop(take_step_with_fault);
	log = take(tracer);
	if (step.result < 0) {
		CHECK(failed && step.result == -ENOMEM && !log.stacks.nr);
		return NULL;
	}

	CHECK_EQ(log.stacks.nr, 1);
	CHECK_PART(log.stacks.at[0], &entered, 0, log.stacks.at[0]->nr);
	if (!failed || (op != UT_FAULTABLE && log.stacks.at[0]->end != USTACK_END_NO_MEMORY))
		CHECK_WHOLE(log.stacks.at[0], &entered);
	return NULL;
}

static void fail_each(enum ut_op which)
{
	struct library library;

	allow_faults();
	enter_scratch();
	write_library("library.so", NARROW);
	library = open_library("./library.so");
	op = which;
	nth = 0;
	do {
		CHECK_OP(++nth, <, 500);
		reload();
		tracer = TRACER();
		join(start_thread(walk_cold, &library));
		/* One failure must not spoil the files for good. */
		CHECK_WHOLE(trace_through(&library, tracer), &entered);
		close(tracer);
	} while (failed);
	printf("%d allocations failed in turn\n", nth - 1);
	CHECK_OP(nth, >, 1);
}

CASE(a_request_gets_a_callback_or_an_error)
{
	fail_each(UT_REQUEST);
}

CASE(unwind_user_faultable_gets_frames_or_an_error)
{
	fail_each(UT_FAULTABLE);
}

CASE(a_walk_gets_a_reason_or_an_error)
{
	fail_each(UT_WALK);
}

static int status;

static void try_registering(void)
{
	status = register_tracer(tracer, (struct ut_register){ .log_kb = 4 });
}

CASE(registering_works_or_fails_cleanly)
{
	allow_faults();
	do {
		CHECK_OP(++nth, <, 100);
		tracer = open_device();
		with_fault(try_registering);
		if (status)
			CHECK(failed && status == -ENOMEM);
		else
			check_traced_whole(tracer);
		close(tracer);
	} while (failed);
	CHECK_OP(nth, >, 1);
}
