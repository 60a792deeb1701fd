// SPDX-License-Identifier: GPL-2.0
/* Tables that ustack_callchain.ko has compiled before any walk needs them. */
#include <elf.h>
#include <sys/stat.h>
#include <sys/mount.h>

#include "../hazards/fuse_server.h"
#include "at_once.h"

#define EARLY		"/sys/module/ustack_callchain/parameters/early"
/* Its table takes more than the smallest cache. */
#define LARGE		"/usr/bin/python3"
#define NOBODY		65534

static int tracer;

static void start(const char *early)
{
	enter_scratch();
	write_library("first.so", NARROW);
	write_library("second.so", WIDE);
	wait_until_cacheable("second.so");
	tracer = AT_ONCE();
	prepare_own_tables(tracer);

	/* With no credit, the other programs that are running cost no time. */
	set_parameter("background_ms", 0);
	load("ustack_callchain");
	set_file(EARLY, early);
	wait_for_tables();
	set_parameter("background_ms", 20000);
}

static void finish(void)
{
	close(tracer);
	unload("ustack_callchain");
}

static void *map_code(const char *path)
{
	int fd = TRY(open(path, O_RDONLY));
	void *code = mmap(NULL, PAGE, PROT_READ | PROT_EXEC, MAP_PRIVATE, fd, 0);

	CHECK(code != MAP_FAILED);
	close(fd);
	return code;
}

static enum ustack_end first_walk_through(const char *path)
{
	struct library library = open_library(path);

	wait_for_tables();
	return walk_through(&library, tracer)->end;
}

CASE(a_library_is_ready_for_its_first_walk)
{
	struct library library;

	start("Y");
	library = open_library("./first.so");
	wait_for_tables();
	CHECK_WHOLE(walk_through(&library, tracer), &entered);

	set_file(EARLY, "N");
	CHECK_EQ(first_walk_through("./second.so"), USTACK_END_WOULD_WAIT);
	finish();
}

CASE(nothing_is_compiled_early_once_the_module_is_gone)
{
	start("Y");
	unload("ustack_callchain");
	CHECK_EQ(first_walk_through("./first.so"), USTACK_END_WOULD_WAIT);
}

CASE(only_free_room_is_used)
{
	long dropped, limit;

	reload();
	limit = number_in("/sys/module/ustack/parameters/cache_limit_kb", "");
	set_parameter("cache_limit_kb", 512);
	start("Y");
	dropped = counter("background_dropped");

	map_code(LARGE);
	wait_for_tables();
	CHECK_OP(counter("background_dropped"), >, dropped);
	CHECK_OP(counter("cache_bytes"), <=, 512 * 1024);
	/* The tables that walks have used are still there. */
	CHECK_WHOLE(walk_in(tracer, UT_REQUEST), &entered);
	set_parameter("cache_limit_kb", limit);
	finish();
}

CASE(each_user_has_a_share_of_the_worker)
{
	long pages;

	reload();
	start("Y");
	set_parameter("background_ms", 1);
	pages = counter("background_pages");

	TRY(seteuid(NOBODY));
	map_code(LARGE);
	TRY(seteuid(0));
	wait_for_tables();
	CHECK_OP(counter("background_pages") - pages, <, 100);

	TRY(seteuid(NOBODY - 1));
	map_code("first.so");
	TRY(seteuid(0));
	wait_for_tables();
	set_file(EARLY, "N");
	CHECK_EQ(first_walk_through("./first.so"), USTACK_END_OUTERMOST);
	set_parameter("background_ms", 20000);
	finish();
}

CASE(fuse_is_never_read)
{
	struct fuse_server *server;
	struct library library;

	start("N");
	close(tracer);
	server = mount_fuse("fuse", NARROW, FUSE_ASYNC_READ);
	tracer = AT_ONCE();
	library = open_library("fuse/library.so");
	evict_tables(&library, "fuse/library.so");

	set_file(EARLY, "Y");
	map_code("fuse/library.so");
	CHECK_EQ(walk_through(&library, tracer)->end, USTACK_END_WOULD_WAIT);
	wait_for_tables();
	CHECK(!tables_are_resident(&library));
	CHECK_EQ(kill(server->pid, 0), 0);
	finish();
}

static long pages_of_code(const char *bytes)
{
	const Elf64_Ehdr *header = (const void *)bytes;
	const Elf64_Phdr *segments = (const void *)(bytes + header->e_phoff);
	long pages = 0;

	for (const Elf64_Phdr *s = segments; s < segments + header->e_phnum; s++) {
		if (s->p_type == PT_LOAD && s->p_flags & PF_X)
			pages += s->p_filesz / PAGE;
	}
	return pages;
}

CASE(a_file_is_not_held_while_its_table_is_unfinished)
{
	size_t size;
	char *bytes = read_file(LARGE, &size);
	const long few = size / PAGE / 4;
	long at_map, at_unmap;
	int tries = 0;
	void *code;

	start("Y");
	TRY(mkdir("own", 0755));
	TRY(mount("own", "own", "tmpfs", 0, NULL));
	/* The worker may be nearly done before this thread runs again. That proves nothing. */
	do {
		CHECK_OP(++tries, <, 10);
		unlink("own/large");
		write_file("own/large", bytes, size);
		wait_until_cacheable("own/large");
		wait_for_tables();
		at_map = counter("background_pages");
		code = map_code("own/large");
		WAIT_UNTIL(counter("background_pages") > at_map);
		TRY(munmap(code, PAGE));
		at_unmap = counter("background_pages");
	} while (pages_of_code(bytes) - (at_unmap - at_map) < few);

	WAIT_UNTIL(!umount("own"));
	wait_for_tables();
	/* The rest was given up, not hurried through. */
	CHECK_OP(counter("background_pages") - at_unmap, <, few);
	finish();
}
