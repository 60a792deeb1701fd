// SPDX-License-Identifier: GPL-2.0
/* The table cache's size. */
#include "library.h"

static long binaries;

static void make_binaries(long count)
{
	enter_scratch();
	reload();
	binaries = count;
	for (long i = 0; i < binaries; i++)
		write_library(text("%ld.so", i), i % 2);
	/* A file that has only just changed is not cached. */
	usleep(50000);
}

/* Trace through each binary. Returns the most that the cache held. */
static long fill(long limit_kb)
{
	int tracer = TRACER();
	long most = 0;

	for (long i = 0; i < binaries; i++) {
		check_library(text("./%ld.so", i), tracer);
		if (i % 10 == 9) {
			const long bytes = counter("cache_bytes");

			CHECK_OP(bytes, <=, limit_kb * 1024);
			most = bytes > most ? bytes : most;
		}
	}
	printf("%ld binaries, limit %ld KiB: at most %ld KiB, and %ld files at the end\n",
	       binaries, limit_kb, most / 1024, counter("cache_files"));
	close(tracer);
	return most;
}

CASE(the_cache_stays_within_its_default_limit)
{
	make_binaries(scale(20, 5000));
	CHECK_EQ(number_in("/sys/module/ustack/parameters/cache_limit_kb", ""), 16384);
	fill(16384);
	CHECK_OP(counter("cache_files"), >, binaries / 2);
}

CASE(the_cache_stays_within_a_limit_that_it_reaches)
{
	make_binaries(scale(240, 5000));
	set_parameter("cache_limit_kb", 256);
	CHECK_OP(fill(256), >, 240 * 1024);
	CHECK_OP(counter("cache_files"), <, binaries);
	set_parameter("cache_limit_kb", 16384);
}

CASE(the_cache_shrinks_under_pressure)
{
	long empty;

	/* The long run has enough rules to make their table grow. */
	make_binaries(scale(20, 1000));
	empty = counter("cache_bytes");
	CHECK_OP(fill(16384), >, empty);
	/* This calls every shrinker, as reclaim does. */
	WAIT_UNTIL((set_file("/proc/sys/vm/drop_caches", "2"), counter("cache_bytes") == empty));
	check_library("./1.so", TRACER());
}
