// SPDX-License-Identifier: GPL-2.0
/* A process that keeps running while its files change and their tables go. */
#include <libgen.h>
#include <sys/stat.h>

#include "at_once.h"

#define LIBRARY		"./server.so"
#define CACHE_LIMIT	"/sys/module/ustack/parameters/cache_limit_kb"
#define EARLY		"/sys/module/ustack_callchain/parameters/early"
#define MAX_OLD		200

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

/* Leaves little room for work that no walk needs, and returns the limit that the cache had. */
static long shrink_cache(void)
{
	long limit = number_in(CACHE_LIMIT, "");
	/* That work may fill three quarters of the cache. The smallest cache has 256 KiB. */
	long small = (counter("cache_bytes") / 1024 + 16) * 4 / 3;

	set_parameter("cache_limit_kb", small < 256 ? 256 : small);
	return limit;
}

static const char *write_old_library(unsigned int number)
{
	const char *path = text("./old-%u.so", number);

	CHECK_OP(number, <, MAX_OLD);
	write_library(path, WIDE);
	wait_until_cacheable(path);
	return path;
}

/* Maps libraries until one finds no room, and returns how many it has put in @old. */
static unsigned int fill_with_mapped_files(struct library *old)
{
	long dropped = counter("background_dropped");
	unsigned int nr;

	for (nr = 0; counter("background_dropped") == dropped; nr++) {
		old[nr] = open_library(write_old_library(nr));
		wait_for_tables();
	}
	return nr;
}

CASE(deleted_files_make_room_for_a_new_one)
{
	struct library old[MAX_OLD];
	long limit;

	start();
	limit = shrink_cache();
	for (unsigned int nr = fill_with_mapped_files(old); nr--; ) {
		close_library(&old[nr]);
		TRY(unlink(text("./old-%u.so", nr)));
	}

	check_ready_after(open_server);
	set_parameter("cache_limit_kb", limit);
	finish();
}

static struct library chain[6];
static unsigned int hops;

static void walk_through_chain(void)
{
	if (hops == ARRAY_SIZE(chain)) {
		hops = 0;
		walk();
	} else {
		chain[hops++].hop(walk_through_chain);
	}
}

/* The stack passes through several new files, of which a walk can miss only the first. */
static void check_whole_after_one_miss(const char *name)
{
	for (unsigned int i = 0; i < ARRAY_SIZE(chain); i++) {
		const char *path = text("./%s-%u.so", name, i);

		write_library(path, i % 2 ? WIDE : NARROW);
		wait_until_cacheable(path);
		chain[i] = open_library(path);
	}
	wait_for_tables();
	walk_through_chain();
	CHECK_EQ(stack->end, USTACK_END_WOULD_WAIT);

	wait_for_tables();
	walk_through_chain();
	CHECK_WHOLE(stack, &entered);
}

CASE(one_miss_readies_the_whole_stack)
{
	start();
	set_file(EARLY, "N");
	check_whole_after_one_miss("first");
	/* The worker has just looked at this process, which has new files all the same. */
	check_whole_after_one_miss("second");
	finish();
}

CASE(one_miss_evicts_mapped_files_that_no_walk_has_used)
{
	bool *is_full = shared(sizeof(*is_full)), *is_over = shared(sizeof(*is_over));
	struct library old[MAX_OLD];
	pid_t child;
	long limit;

	start();
	limit = shrink_cache();
	child = spawn();
	if (!child) {
		fill_with_mapped_files(old);
		WRITE_ONCE(*is_full, true);
		WAIT_UNTIL(READ_ONCE(*is_over));
		_exit(0);
	}
	WAIT_UNTIL(READ_ONCE(*is_full));

	check_whole_after_one_miss("new");
	WRITE_ONCE(*is_over, true);
	reap(child);
	set_parameter("cache_limit_kb", limit);
	finish();
}

CASE(one_miss_evicts_deleted_files_that_walks_have_used)
{
	long limit, most;

	start();
	set_file(EARLY, "N");
	limit = shrink_cache();
	/* Three quarters, less the room that the worker makes before it opens a file. */
	most = (number_in(CACHE_LIMIT, "") / 4 * 3 - 4) * 1024;
	for (unsigned int nr = 0; counter("cache_bytes") < most; nr++) {
		const char *path = write_old_library(nr);

		library = open_library(path);
		walk_through(&library, tracer);
		wait_for_tables();
		close_library(&library);
		TRY(unlink(path));
	}
	/* A table stays for two seconds after its last use. */
	sleep(3);

	check_whole_after_one_miss("new");
	set_parameter("cache_limit_kb", limit);
	finish();
}
