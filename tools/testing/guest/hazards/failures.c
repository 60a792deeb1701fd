// SPDX-License-Identifier: GPL-2.0
/*
 * A long scan that has failed is not made again while it would fail again.
 *
 * After the first scan, a part of the table is put out of memory. Another would
 * have to read it back in, or stop there.
 */
#include "library.h"
#include "mounts.h"

/* Within the library's .eh_frame, and further from the headers than any read reaches. */
#define PART_OFFSET	(256 * 1024)
#define PART_SIZE	(256 * 1024)

static struct library library;
static struct stack *expected;
static int tracer, file;

static void start(void)
{
	reload();
	tracer = TRACER();
	check_traced_whole(tracer);
	free(read_file(built("oversized.so"), NULL));
	file = TRY(open(built("oversized.so"), O_RDONLY));
	library = open_library(built("oversized.so"));
}

static bool part_is_resident(void)
{
	unsigned char resident;

	TRY(mincore(library.base + PART_OFFSET, PAGE, &resident));
	return resident & 1;
}

static void evict_part(void)
{
	WAIT_UNTIL((posix_fadvise(file, PART_OFFSET, PART_SIZE, POSIX_FADV_DONTNEED),
		    !part_is_resident()));
}

static void check_over_budget(const struct ut_record *stack)
{
	CHECK_PART(stack, &entered, 0, FRAMES_BEFORE_HOP);
	CHECK_EQ(stack->end, USTACK_END_BUDGET);
}

CASE(a_file_too_large_to_index_is_scanned_once_until_the_limit_is_raised)
{
	start();
	set_parameter("cache_limit_kb", 256);
	check_over_budget(trace_through(&library, tracer));
	evict_part();
	for (int i = 0; i < 3; i++)
		check_over_budget(trace_through(&library, tracer));
	CHECK(!part_is_resident());

	set_parameter("cache_limit_kb", 16384);
	CHECK_WHOLE(trace_through(&library, tracer), &entered);
	CHECK(part_is_resident());
}

static void leave(void)
{
	shadow_syscall(expected, SYS_exit_group, 0, 0, 0, 0);
}

static const struct ut_record *trace_exit(void)
{
	pid_t child = spawn();

	if (!child)
		library.hop(leave);
	reap(child);
	return one_stack(tracer);
}

CASE(a_file_too_large_to_index_at_exit_is_left_to_a_walk_that_may_sleep)
{
	start();
	expected = shared(sizeof(*expected));
	ARM(tracer, ON_SYSCALL(SYS_exit_group), .scope = UT_GROUP);
	CHECK_EQ(trace_exit()->end, USTACK_END_BUDGET);
	evict_part();
	CHECK_EQ(trace_exit()->end, USTACK_END_BUDGET);

	CHECK_WHOLE(trace_through(&library, tracer), &entered);
	CHECK_WHOLE(trace_exit(), expected);
}
