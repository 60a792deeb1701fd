// SPDX-License-Identifier: GPL-2.0
/* Programs that would have ustack hold much memory for them. */
#include <libgen.h>

#include "library.h"

/* Under the smallest cache limit, eight indexes of the library are as much as all users may have. */
#define THREADS	24
#define NOBODY	65534

static struct library library;
static int refused, done;

/* A file that is open for writing is not cached, so each walk makes an index of its own. */
static void open_uncached_library(void)
{
	size_t size;
	char *program = realpath("/proc/self/exe", NULL);
	char *bytes = read_file(text("%s/unsorted.so", dirname(program)), &size);

	enter_scratch();
	write_file("unsorted.so", bytes, size);
	TRY(open("unsorted.so", O_WRONLY));
	library = open_library("./unsorted.so");
}

static void *hoard(void *unused)
{
	int tracer = TRACER();

	/* The C library's call would change every thread. */
	TRY(syscall(SYS_setuid, NOBODY));
	while (!READ_ONCE(done)) {
		const struct ut_record *stack = trace_through(&library, tracer);

		CHECK_PART(stack, &entered, 0, FRAMES_BEFORE_HOP);
		if (!same_stack(stack, &entered)) {
			CHECK_EQ(stack->end, USTACK_END_BUDGET);
			INCREMENT(refused);
		}
	}
	return NULL;
}

CASE(threads_that_index_at_once_meet_a_limit_that_spares_other_users)
{
	pthread_t threads[THREADS];
	int tracer = TRACER();

	open_uncached_library();
	set_parameter("cache_limit_kb", 256);
	CHECK_WHOLE(trace_through(&library, tracer), &entered);

	for (int i = 0; i < THREADS; i++)
		threads[i] = start_thread(hoard, NULL);
	WAIT_UNTIL(READ_ONCE(refused));
	CHECK_WHOLE(trace_through(&library, tracer), &entered);
	WRITE_ONCE(done, true);
	for (int i = 0; i < THREADS; i++)
		join(threads[i]);

	/* All that was counted has been given back. */
	TRY(seteuid(NOBODY));
	for (int i = 0; i < 10; i++)
		CHECK_WHOLE(trace_through(&library, tracer), &entered);
}
