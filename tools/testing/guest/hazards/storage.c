// SPDX-License-Identifier: GPL-2.0
/* Tables that must be read in: from an image on FUSE, whose server may stall, or with no memory. */
#include <sys/mount.h>
#include <sys/stat.h>

#include "../asleep/walk.h"
#include "fuse_server.h"
#include "mounts.h"

#define IMAGE	"fuse/image"
#define LIBRARY	"image/library.so"

static struct fuse_server *server;
static struct library library;
static int tracer, hasty;

static void put_tables_on_the_server(void)
{
	int image = TRY(open(IMAGE, O_RDONLY));

	evict_tables(&library, LIBRARY);
	CHECK_EQ(posix_fadvise(image, 0, 0, POSIX_FADV_DONTNEED), 0);
	close(image);
}

/* Load the library from an image of this type. erofs needs no loop device for that. */
static void start(const char *type)
{
	static struct image image;

	enter_scratch();
	image.bytes = read_file(built(text("narrow.%s", type)), &image.size);
	server = serve_image("fuse", &image, FUSE_ASYNC_READ);
	if (strcmp(type, "erofs")) {
		mount_loop(IMAGE, "image", type, NULL);
	} else {
		TRY(mkdir("image", 0755));
		TRY(mount(IMAGE, "image", type, MS_RDONLY, NULL));
	}
	library = open_library(LIBRARY);
	tracer = TRACER();
	hasty = TRACER(.opts.flags = USTACK_NO_WAIT);
	check_traced_whole(tracer);
}

static void finish(void)
{
	close_library(&library);
	WAIT_UNTIL(!umount("image"));
}

static void sleep_in_library(void)
{
	close(tracer);
	close(hasty);
	library.hop(pause_forever);
}

static void end_sleeper(struct sleeper *which)
{
	TRY(kill(which->tid, SIGKILL));
	status_of(which->tid);
}

static void check_cut_for_waiting(const struct ut_record *stack)
{
	CHECK_PART(stack, &entered, 0, FRAMES_BEFORE_HOP);
	CHECK_EQ(stack->end, USTACK_END_WOULD_WAIT);
}

static void check_stalled_image(const char *type)
{
	struct sleeper *asleep;
	struct walked *walked;

	start(type);
	/* A child has the page of the library's code mapped in, and so keeps it. */
	asleep = start_sleeper(sleep_in_library, SYS_pause);
	put_tables_on_the_server();
	WRITE_ONCE(server->paused, true);

	check_cut_for_waiting(trace_through(&library, hasty));
	WAIT_UNTIL(READ_ONCE(server->delayed));
	check_cut_for_waiting(trace_through(&library, hasty));

	walked = prepare(asleep->mem_fd, asleep->tid);
	walked->arguments.timeout_ms = 100;
	CHECK_EQ(try_walk(walked), 0);
	CHECK_EQ(walked->arguments.end, USTACK_END_WOULD_WAIT);
	CHECK(has_part(walked, &asleep->stack, 0, walked->arguments.nr));

	WRITE_ONCE(server->paused, false);
	WAIT_UNTIL(same_stack(trace_through(&library, hasty), &entered));
	CHECK(is_whole(walk(asleep->mem_fd, asleep->tid), &asleep->stack));
	end_sleeper(asleep);
	finish();
}

CASE(a_stalled_squashfs_holds_no_walk_that_may_not_wait)
{
	check_stalled_image("squashfs");
}

CASE(nor_does_a_stalled_erofs)
{
	check_stalled_image("erofs");
}

CASE(nor_does_a_stalled_ext4)
{
	check_stalled_image("ext4");
}

CASE(a_walk_of_another_task_reads_a_healthy_image_in_time)
{
	struct sleeper *asleep;
	long before;

	start("squashfs");
	asleep = start_sleeper(sleep_in_library, SYS_pause);
	put_tables_on_the_server();
	before = counter("pages_read");
	CHECK(is_whole(walk(asleep->mem_fd, asleep->tid), &asleep->stack));
	WAIT_UNTIL(counter("pages_read") > before);
	end_sleeper(asleep);
	finish();
}

CASE(a_walk_that_waits_for_a_stalled_image_can_be_killed_and_rmmod_says_busy)
{
	struct library other;
	pid_t victim;

	start("squashfs");
	victim = spawn();
	if (!victim) {
		put_tables_on_the_server();
		WRITE_ONCE(server->paused, true);
		trace_through(&library, tracer);
		FAIL("the walk did not wait");
	}
	WAIT_UNTIL(READ_ONCE(server->delayed));
	TRY(kill(victim, SIGKILL));
	WAIT_UNTIL(state_of(victim) == 'Z');
	CHECK_EQ(WTERMSIG(status_of(victim)), SIGKILL);

	/* Other images are still read. */
	mount_loop(built("wide.squashfs"), "other", "squashfs", NULL);
	other = open_library("other/library.so");
	evict_tables(&other, "other/library.so");
	WAIT_UNTIL(same_stack(trace_through(&other, hasty), &entered));

	close(tracer);
	close(hasty);
	unload("ustack_test");
	if (try_unload("ustack"))
		FAIL("the module went while a worker was in it");
	WRITE_ONCE(server->paused, false);
	unload("ustack");
	finish();
}

static int into_cgroup, out_of_cgroup;

/* Nothing but the walk allocates between the two writes, or the process would be killed. */
static void request_in_cgroup(void)
{
	TRY(write(into_cgroup, "0", 1));
	run_step(tracer, UT_REQUEST, 0);
	TRY(write(out_of_cgroup, "0", 1));
}

static void check_lack_of_memory_is_named(const char *path)
{
	const struct ut_record *stack;

	TRY(mkdir("cgroup", 0755));
	TRY(mount("none", "cgroup", "cgroup2", 0, NULL));
	set_file("cgroup/cgroup.subtree_control", "+memory");
	TRY(mkdir("cgroup/starved", 0755));
	set_file("cgroup/starved/memory.max", "0");

	/* A rehearsal, in which the program takes its own page faults. */
	out_of_cgroup = TRY(open("cgroup/cgroup.procs", O_WRONLY));
	into_cgroup = out_of_cgroup;
	descend(100, request_in_cgroup);
	descend(1, request_in_cgroup);
	take(tracer);

	evict_tables(&library, path);
	into_cgroup = TRY(open("cgroup/starved/cgroup.procs", O_WRONLY));
	library.hop(request_in_cgroup);
	CHECK_EQ(number_in("cgroup/starved/memory.events", "oom "), 0);
	TRY(rmdir("cgroup/starved"));

	stack = one_stack(tracer);
	CHECK_EQ(stack->end, USTACK_END_NO_MEMORY);
	CHECK_PART(stack, &entered, 0, stack->nr);
	CHECK_WHOLE(trace_through(&library, tracer), &entered);
}

CASE(a_table_on_a_disk_that_finds_no_memory_says_so_and_kills_nobody)
{
	start("ext4");
	check_lack_of_memory_is_named(LIBRARY);
	finish();
}

CASE(so_does_one_on_fuse)
{
	enter_scratch();
	mount_fuse("fuse", NARROW, FUSE_ASYNC_READ);
	library = open_library("fuse/library.so");
	tracer = TRACER();
	check_lack_of_memory_is_named("fuse/library.so");
}
