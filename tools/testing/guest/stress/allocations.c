// SPDX-License-Identifier: GPL-2.0
/* Allocations that fail, mostly by the kernel's fault injection. */
#include "library.h"

/* Where x86-64 loads modules. */
#define MODULES_START	"0xffffffffa0000000"
#define MODULES_END	"0xffffffffff000000"
/* How many slots ustack keeps for when the allocator cannot be entered. */
#define RESERVE		512
#define ALLOCATOR	"_kmalloc_nolock_noprof"

static int tracer, nth;
static enum ut_op op;
static bool failed;
static struct ut_step step;

static void set_injector(const char *name, const char *value)
{
	set_file(text("/sys/kernel/debug/%s", name), value);
}

/* Let allocations fail if a module makes them, or has the kernel make them. */
static void allow_faults(void)
{
	static const char * const injectors[] = { "failslab", "fail_page_alloc" };

	for (size_t i = 0; i < ARRAY_SIZE(injectors); i++) {
		set_injector(text("%s/ignore-gfp-wait", injectors[i]), "0");
		set_injector(text("%s/verbose", injectors[i]), "0");
		set_injector(text("%s/require-start", injectors[i]), MODULES_START);
		set_injector(text("%s/require-end", injectors[i]), MODULES_END);
	}
	set_injector("fail_page_alloc/min-order", "0");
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

/* Raising max_depth has the next walk allocate all its buffers again. */
static void outgrow_buffers(void)
{
	static int depth = 1025;

	set_parameter("max_depth", depth++);
}

/* A new thread has no slot yet. */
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
	allow_faults();
	enter_scratch();
	reload();
	tracer = TRACER();
	op = which;
	do {
		const char *path = text("./%d.so", ++nth);
		struct library library;

		CHECK_OP(nth, <, 100);
		write_library(path, NARROW);
		library = open_library(path);
		wait_until_cacheable(path);
		outgrow_buffers();
		join(start_thread(walk_cold, &library));
		/* One failure must not spoil the file for good. */
		CHECK_WHOLE(trace_through(&library, tracer), &entered);
	} while (failed);
	set_parameter("max_depth", 1024);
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

static struct ut_other other;

static void walk_other(void)
{
	status = ioctl(tracer, UT_WALK_OTHER, &other) < 0 ? -errno : 0;
}

/* A task that sleeps is walked by the caller, and one that runs is sent an errand. */
CASE(a_walk_of_another_task_gets_a_reason_or_an_error)
{
	allow_faults();
	for (int running = 0; running < 2; running++) {
		other.tid = spawn();
		while (!other.tid)
			running ? shadow_spin(1000000) : (void)pause();
		WAIT_UNTIL(running || sleeps_in(other.tid, SYS_pause));

		reload();
		/* The frames to skip count towards the depth. */
		tracer = TRACER(.opts.timeout_ms = 60000, .opts.stack_skip = 2000, .log_kb = 4);
		nth = 0;
		do {
			CHECK_OP(++nth, <, 100);
			outgrow_buffers();
			with_fault(walk_other);
			if (status)
				CHECK(failed && status == -ENOMEM);
			else if (other.end != USTACK_END_OUTERMOST)
				CHECK(failed && other.end == USTACK_END_NO_MEMORY);
		} while (failed);
		close(tracer);
		printf("%d allocations failed in turn\n", nth - 1);
		CHECK_OP(nth, >, 1);
		TRY(kill(other.tid, SIGKILL));
		status_of(other.tid);
	}
	set_parameter("max_depth", 1024);
}

static void try_loading(void)
{
	status = try_load("ustack");
}

CASE(loading_works_or_fails_cleanly)
{
	int refusals = 0;

	allow_faults();
	unload("ustack_test");
	unload("ustack");
	do {
		/* The allocator hides some failures, so stride only once ustack has met two. */
		const int stride = refusals > 1 ? scale(100, 1) : 1;

		/* Filling the reserve is the same allocation many times over. */
		nth = nth == scale(1, 4) ? RESERVE : nth + stride;
		CHECK_OP(nth, <, RESERVE + 1000);
		with_fault(try_loading);
		refusals += !!status;
		if (status)
			CHECK(failed && access("/dev/ustack", F_OK));
		else
			unload("ustack");
	} while (failed);
	printf("%d loads were refused\n", refusals);
	CHECK_OP(refusals, >, 1);
}

static void *request_whole(void *unused)
{
	check_traced_whole(tracer);
	return NULL;
}

CASE(the_reserve_stands_in_for_the_allocator)
{
	tracer = TRACER();
	ARM(tracer, .event = UT_STARVE, .name = ALLOCATOR);
	for (long i = 0; i < scale(20, 3 * RESERVE); i++)
		join(start_thread(request_whole, NULL));
}

static void *count_slots(void *unused)
{
	const long before = counter("slots");

	check_traced_whole(tracer);
	CHECK_EQ(counter("slots"), before + 1);
	return NULL;
}

CASE(a_request_inside_the_allocation_of_a_slot_shares_that_slot)
{
	int inner;

	reload();
	tracer = TRACER();
	inner = TRACER();
	ARM(inner, .event = UT_KPROBE, .name = ALLOCATOR);
	join(start_thread(count_slots, NULL));
	CHECK_EQ(one_stack(inner)->end, USTACK_END_OUTERMOST);
}

static void *request_first(void *unused)
{
	step = run_step(tracer, UT_REQUEST, 0);
	return NULL;
}

static void fail_all(bool all)
{
	set_injector("failslab/times", all ? "-1" : "1");
	set_injector("failslab/probability", all ? "100" : "0");
}

CASE(with_no_memory_at_all_a_request_is_refused_and_counted)
{
	struct log log;
	int accepted = -1;

	allow_faults();
	reload();
	tracer = TRACER();
	ARM(tracer, .event = UT_STARVE, .name = ALLOCATOR);
	outgrow_buffers();
	fail_all(true);
	do
		join(start_thread(request_first, NULL));
	while (++accepted <= RESERVE && !step.result);
	fail_all(false);

	CHECK_EQ(accepted, RESERVE);
	CHECK_EQ(step.result, -ENOMEM);
	CHECK_EQ(counter("refused_no_slot"), 1);
	log = take(tracer);
	check_balance(&log, true);
	for (size_t i = 0; i < log.stacks.nr; i++)
		CHECK(!log.stacks.at[i]->nr && log.stacks.at[i]->end == USTACK_END_NO_MEMORY);

	/* A refusal has the reserve filled again. */
	WAIT_UNTIL((join(start_thread(request_first, NULL)), !step.result));
	CHECK_EQ(one_stack(tracer)->end, USTACK_END_OUTERMOST);
	set_parameter("max_depth", 1024);
}
