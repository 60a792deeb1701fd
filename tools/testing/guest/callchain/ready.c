// SPDX-License-Identifier: GPL-2.0
/* A process that keeps running while its files change and their tables go. */
#include <libgen.h>
#include <sys/stat.h>

#include "at_once.h"

#define LIBRARY		"./server.so"
#define CACHE_LIMIT	"/sys/module/ustack/parameters/cache_limit_kb"

static struct library library;
static int tracer;

static void start(void)
{
	reload();
	enter_scratch();
	write_library(LIBRARY, NARROW);
	wait_until_cacheable(LIBRARY);
	tracer = AT_ONCE();
	prepare_own_tables(tracer);

	/* With no credit, the other programs that are running cost no time. */
	set_parameter("background_ms", 0);
	load("ustack_callchain");
	wait_for_tables();
	set_parameter("background_ms", 20000);
}

static void finish(void)
{
	set_parameter("background_ms", 20000);
	close(tracer);
	unload("ustack_callchain");
}

static void open_ready(const char *path)
{
	library = open_library(path);
	wait_for_tables();
}

/* No walk is made until the worker has compiled something by itself. */
static void check_ready_after(void (*change)(void))
{
	long pages = counter("background_pages");

	change();
	WAIT_UNTIL(counter("background_pages") > pages);
	wait_for_tables();
	CHECK_WHOLE(walk_through(&library, tracer), &entered);
}

static void change_mode(void)
{
	TRY(chmod(LIBRARY, 0755));
}

static void touch(void)
{
	int fd = TRY(open(LIBRARY, O_WRONLY));

	TRY(futimens(fd, NULL));
	close(fd);
}

static void replace(void)
{
	write_library("new.so", WIDE);
	TRY(rename("new.so", LIBRARY));
}

static void reclaim(void)
{
	set_file("/proc/sys/vm/drop_caches", "2");
	CHECK_EQ(counter("cache_files"), 0);
}

CASE(a_file_is_ready_again_after_each_change)
{
	start();
	open_ready(LIBRARY);
	check_ready_after(change_mode);
	check_ready_after(touch);
	check_ready_after(replace);
	finish();
}

CASE(all_files_are_ready_again_after_reclaim)
{
	start();
	open_ready(LIBRARY);
	/* This CPU then remembers the mappings, with the tables that are about to go. */
	pin(0);
	walk_in(tracer, UT_REQUEST);
	check_ready_after(reclaim);
	finish();
}

/* A daemon's parent maps its files, and then exits. */
CASE(a_file_that_only_a_child_still_maps_is_ready_again)
{
	bool *is_closed = shared(sizeof(*is_closed));
	pid_t child;

	start();
	open_ready(LIBRARY);
	child = spawn();
	if (!child) {
		WAIT_UNTIL(READ_ONCE(*is_closed));
		check_ready_after(change_mode);
		_exit(0);
	}
	close_library(&library);
	WRITE_ONCE(*is_closed, true);
	reap(child);
	finish();
}

static const struct ut_record *stack;

static void walk(void)
{
	stack = walk_in(tracer, UT_REQUEST);
}

/* This function's frame pointer is in the register when it calls the library. */
static ATTRIBUTE(optimize("no-omit-frame-pointer")) void walk_below_pointer(void)
{
	library.hop(walk);
	CHECK_EQ(stack->end, USTACK_END_WOULD_WAIT);
}

/* Has a copy of @name compiled, and then takes its table away for good. */
static void start_without_table(const char *name)
{
	size_t size;
	char *bytes = read_file(text("%s/%s", dirname(realpath("/proc/self/exe", NULL)), name),
				&size);

	start();
	write_file(LIBRARY, bytes, size);
	wait_until_cacheable(LIBRARY);
	open_ready(LIBRARY);
	set_parameter("background_ms", 0);
	change_mode();
}

CASE(without_a_table_a_walk_ends_in_a_file_that_keeps_no_frame_pointer)
{
	start_without_table("frameless.so");
	walk_below_pointer();
	CHECK_EQ(stack->nr, FRAMES_BEFORE_HOP);
	CHECK_PART(stack, &entered, 0, stack->nr);

	/* On arm64 most of this program is libgcc, which has frame records. */
#ifndef __aarch64__
	reclaim();
	walk_below_pointer();
	CHECK_PART(stack, &entered, 0, stack->nr);
#endif
	finish();
}

CASE(without_a_table_a_walk_follows_the_frame_pointer_that_a_file_keeps)
{
	start_without_table("framed.so");
	walk_below_pointer();
	CHECK_OP(stack->nr, >, FRAMES_BEFORE_HOP);
	CHECK_EQ(frames_of(stack)[FRAMES_BEFORE_HOP].address, entered.address[FRAMES_BEFORE_HOP]);
	finish();
}

static void open_server(void)
{
	library = open_library(LIBRARY);
}

CASE(deleted_files_make_room_for_a_new_one)
{
	struct library old[200];
	long limit, small, dropped;
	unsigned int nr = 0;

	start();
	limit = number_in(CACHE_LIMIT, "");
	/* Early work may fill three quarters of the cache. The smallest cache has 256 KiB. */
	small = (counter("cache_bytes") / 1024 + 16) * 4 / 3;
	set_parameter("cache_limit_kb", small < 256 ? 256 : small);
	for (dropped = counter("background_dropped"); counter("background_dropped") == dropped; ) {
		const char *path = text("./old-%u.so", nr);

		CHECK_OP(nr, <, ARRAY_SIZE(old));
		write_library(path, WIDE);
		wait_until_cacheable(path);
		old[nr++] = open_library(path);
		wait_for_tables();
	}
	while (nr--) {
		close_library(&old[nr]);
		TRY(unlink(text("./old-%u.so", nr)));
	}

	check_ready_after(open_server);
	set_parameter("cache_limit_kb", limit);
	finish();
}
