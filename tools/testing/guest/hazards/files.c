// SPDX-License-Identifier: GPL-2.0
/* Files that change, go away or live in odd places. USTACK_DISK is a device with ext4. */
#include <sys/inotify.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include "library.h"

static const char * const places[] = { "tmpfs", "ext4", "overlay" };
static int tracer;

static void make_mount(const char *place, const char *source, const char *options)
{
	TRY(mkdir(place, 0755));
	TRY(mount(source, place, place, MS_STRICTATIME, options));
}

/* Mount each of @places on a folder of its name. The overlay's lower layer has old.so. */
static void start(void)
{
	enter_scratch();
	tracer = TRACER();
	TRY(mkdir("lower", 0755));
	TRY(mkdir("upper", 0755));
	TRY(mkdir("work", 0755));
	write_library("lower/old.so", NARROW);
	CHECK(getenv("USTACK_DISK"));
	make_mount("tmpfs", "none", NULL);
	make_mount("ext4", getenv("USTACK_DISK"), NULL);
	make_mount("overlay", "none", "lowerdir=lower,upperdir=upper,workdir=work");
}

/* Call @run with the path of a new narrow library in each place. */
static void in_each_place(void (*run)(const char *path))
{
	start();
	for (size_t i = 0; i < ARRAY_SIZE(places); i++) {
		char *path = strdup(text("%s/%d.so", places[i], getpid()));

		printf("%s\n", places[i]);
		write_library(path, NARROW);
		run(path);
	}
}

static struct stat status(const char *path)
{
	struct stat result;

	TRY(stat(path, &result));
	return result;
}

CASE(another_library_may_take_the_addresses_of_one_that_was_unloaded)
{
	char *first = NULL;

	start();
	write_library("0.so", NARROW);
	write_library("1.so", WIDE);
	cache_library("./0.so", tracer);
	cache_library("./1.so", tracer);
	for (int i = 0; i < 6; i++) {
		struct library library = open_library(text("./%d.so", i % 2));

		first = first ?: library.base;
		CHECK(library.base == first);
		CHECK_WHOLE(trace_through(&library, tracer), &entered);
		close_library(&library);
	}
}

static void overwrite(const char *path)
{
	struct library library;

	CHECK_EQ(image_of(NARROW)->size, image_of(WIDE)->size);
	cache_library(path, tracer);
	for (int i = 1; i <= 6; i++) {
		write_library(path, i % 2);
		check_library(path, tracer);
	}

	/* Now it stays mapped, so that nothing about the address space changes. */
	library = open_library(path);
	for (int i = 1; i <= 20; i++) {
		/* Now and then, let the file grow old enough to be cached. */
		if (i % 7 == 0) {
			usleep(50000);
			CHECK_WHOLE(trace_through(&library, tracer), &entered);
		}
		write_library(path, i % 2);
		CHECK_WHOLE(trace_through(&library, tracer), &entered);
	}
	close_library(&library);
}

CASE(a_file_that_is_overwritten_in_place_gives_its_new_rules)
{
	in_each_place(overwrite);
}

static void write_through_mapping(const char *path)
{
	const size_t size = image_of(WIDE)->size;
	struct library library;
	char *bytes;
	int fd;

	cache_library(path, tracer);
	library = open_library(path);
	CHECK_WHOLE(trace_through(&library, tracer), &entered);
	fd = TRY(open(path, O_RDWR));
	bytes = map(size, MAP_SHARED, fd);
	close(fd);
	for (int i = 1; i <= 4; i++) {
		memcpy(bytes, image_of(i % 2)->bytes, size);
		usleep(20000);
		CHECK_WHOLE(trace_through(&library, tracer), &entered);
	}
	TRY(munmap(bytes, size));
	close_library(&library);
}

CASE(a_file_that_is_written_through_a_mapping_gives_its_new_rules)
{
	in_each_place(write_through_mapping);
}

CASE(an_inode_number_may_come_back_as_another_files)
{
	const char *path = "ext4/reused.so";
	ino_t number;

	start();
	write_library(path, NARROW);
	cache_library(path, tracer);
	number = status(path).st_ino;
	WAIT_UNTIL((TRY(unlink(path)), write_library(path, WIDE), status(path).st_ino == number));
	check_library(path, tracer);
	usleep(50000);
	check_library(path, tracer);
}

static void delete(const char *path)
{
	struct library library = open_library(path);

	TRY(unlink(path));
	write_library(path, WIDE);
	CHECK_WHOLE(trace_through(&library, tracer), &entered);
	close_library(&library);
	check_library(path, tracer);
}

CASE(a_deleted_file_keeps_its_tables)
{
	in_each_place(delete);
}

static const char *victim;

static void truncate_and_trace(void)
{
	TRY(truncate(victim, image_of(NARROW)->tables & -PAGE));
	CHECK_PART(trace(tracer), &entered, 0, FRAMES_BEFORE_HOP);
	TRY(truncate(victim, 0));
	CHECK_PART(trace(tracer), &entered, 0, FRAMES_BEFORE_HOP);
	/* There is no code to return to. */
	_exit(0);
}

static void truncate_under(const char *path)
{
	pid_t child = spawn();

	victim = path;
	if (!child)
		open_library(path).hop(truncate_and_trace);
	reap(child);
	write_library(path, WIDE);
	check_library(path, tracer);
}

CASE(a_file_that_is_truncated_under_its_frame_keeps_the_frames_before_it)
{
	in_each_place(truncate_under);
}

CASE(a_file_that_an_overlay_copies_up_is_two_files)
{
	struct library old;

	start();
	cache_library("overlay/old.so", tracer);
	old = open_library("overlay/old.so");
	write_library("overlay/old.so", WIDE);
	CHECK_WHOLE(trace_through(&old, tracer), &entered);
	close_library(&old);
	check_library("overlay/old.so", tracer);
	check_library("lower/old.so", tracer);
}

CASE(a_memfd_has_tables_and_a_hole_in_it_is_not_filled)
{
	const struct image *image = image_of(NARROW);
	int fd = TRY(memfd_create("library", 0));
	char *path = strdup(text("/proc/self/fd/%d", fd));
	struct library library;
	blkcnt_t blocks;

	tracer = TRACER();
	write_library(path, WIDE);
	check_library(path, tracer);
	write_library(path, NARROW);
	library = open_library(path);
	CHECK_WHOLE(trace_through(&library, tracer), &entered);

	TRY(fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, image->tables & -PAGE, PAGE));
	blocks = status(path).st_blocks;
	CHECK_PART(trace_through(&library, tracer), &entered, 0, FRAMES_BEFORE_HOP);
	CHECK_EQ(status(path).st_blocks, blocks);
	/* The loader's own data may have been in that page. */
	_exit(0);
}

/* tmpfs keeps such a page. This error is simulated; after a real one, a read would oops. */
CASE(a_page_that_had_a_memory_error_is_not_read)
{
	const size_t tables = image_of(NARROW)->tables & -PAGE;
	const struct ut_record *stack;
	struct library library;
	pid_t child;

	start();
	write_library("tmpfs/poisoned.so", NARROW);
	library = open_library("tmpfs/poisoned.so");
	child = spawn();
	if (!child)
		_exit(madvise(library.base + tables, PAGE, MADV_HWPOISON));
	CHECK_EQ(WTERMSIG(status_of(child)), SIGBUS);

	stack = trace_through(&library, tracer);
	CHECK_PART(stack, &entered, 0, FRAMES_BEFORE_HOP);
	CHECK_EQ(stack->end, USTACK_END_UNREADABLE);
	_exit(0);
}

static void watch(const char *path)
{
	const struct timespec long_ago[] = { { 1000, 0 }, { 0, UTIME_OMIT } };
	struct library library = open_library(path);
	int events = TRY(inotify_init1(IN_NONBLOCK));
	const bool on_disk = !strncmp(path, "ext4", 4);
	const char *work = on_disk ? "pages_read" : "cache_misses";
	long before = counter(work);
	char event[256];

	if (on_disk)
		evict_tables(&library, path);
	TRY(utimensat(AT_FDCWD, path, long_ago, 0));
	TRY(inotify_add_watch(events, path, IN_ALL_EVENTS));

	CHECK_WHOLE(trace_through(&library, tracer), &entered);
	CHECK_OP(counter(work), >, before);
	CHECK(read(events, event, sizeof(event)) == -1 && errno == EAGAIN);
	CHECK_EQ(status(path).st_atime, 1000);

	/* An ordinary reader would have shown. */
	free(read_file(path, NULL));
	TRY(read(events, event, sizeof(event)));
	CHECK_OP(status(path).st_atime, !=, 1000);
	close_library(&library);
}

CASE(reading_tables_changes_no_access_time_and_raises_no_event)
{
	in_each_place(watch);
}

static void unmount_after(const char *path)
{
	pid_t child = spawn();

	if (!child) {
		struct library library;

		cache_library(path, tracer);
		library = open_library(path);
		CHECK_WHOLE(trace_through(&library, tracer), &entered);
		_exit(0);
	}
	reap(child);
	TRY(umount(strndup(path, strcspn(path, "/"))));
}

CASE(a_filesystem_unmounts_as_soon_as_its_traced_program_exits)
{
	in_each_place(unmount_after);
}

CASE(a_walk_that_may_not_wait_starts_the_read_for_a_later_one)
{
	const char *path = "ext4/evicted.so";
	int hasty = TRACER(.opts.flags = USTACK_NO_WAIT);
	const struct ut_record *stack;
	struct library library;

	start();
	check_traced_whole(tracer);
	write_library(path, NARROW);
	library = open_library(path);
	evict_tables(&library, path);

	stack = trace_through(&library, hasty);
	CHECK_PART(stack, &entered, 0, FRAMES_BEFORE_HOP);
	/* On a busy machine, the read can end before the walk looks again. */
	CHECK(stack->end == USTACK_END_WOULD_WAIT || same_stack(stack, &entered));
	WAIT_UNTIL(same_stack(trace_through(&library, hasty), &entered));
}
