// SPDX-License-Identifier: GPL-2.0
/* Tasks that hang in a frozen filesystem, which test_asleep.py mounts at $FROZEN. */
#include <linux/fs.h>

#include "walk.h"

static int file;

static void freeze(void)
{
	file = TRY(open(text("%s/file", getenv("FROZEN")), O_RDWR | O_CREAT | O_TRUNC, 0600));
	TRY(ftruncate(file, PAGE));
	TRY(ioctl(file, FIFREEZE, 0));
}

static void thaw(void)
{
	TRY(ioctl(file, FITHAW, 0));
	reap(sleeper->tid);
}

static void write_a_byte(void)
{
	CHECK_EQ(sleep_in(SYS_write, file, (long)"x", 1), 1);
}

CASE(a_writer_to_a_frozen_filesystem)
{
	freeze();
	start_sleeper(write_a_byte, SYS_write);
	CHECK_EQ(state_of(sleeper->tid), 'D');
	check_undisturbed(sleeper);
	thaw();
}

static pid_t toucher;

static void *touch(void *page)
{
	WRITE_ONCE(toucher, gettid());
	WRITE_ONCE(*(char *)page, 1);
	return NULL;
}

/* A fault hangs with its mapping locked. mprotect() takes mmap_lock, and waits for the fault. */
static void hold_mmap_lock(void)
{
	char *page = map(PAGE, MAP_SHARED, file), *kernel_stack;

	CHECK_EQ(READ_ONCE(*page), 0);
	start_thread(touch, page);
	WAIT_UNTIL(READ_ONCE(toucher) &&
		   (kernel_stack = read_file(text("/proc/%d/stack", toucher), NULL)) &&
		   strstr(kernel_stack, "page_mkwrite"));
	sleep_in(SYS_mprotect, (long)page, PAGE, PROT_READ | PROT_WRITE | PROT_EXEC);
}

/* How long a walk took to say that it would have to wait. */
static double time_to_give_up(unsigned int flags, unsigned int timeout_ms)
{
	struct walked *walked = prepare(sleeper->mem_fd, sleeper->tid);
	double start = seconds();

	walked->arguments.flags = flags;
	walked->arguments.timeout_ms = timeout_ms;
	CHECK_EQ(try_walk(walked), 0);
	CHECK_EQ(walked->arguments.end, USTACK_END_WOULD_WAIT);
	CHECK(has_part(walked, &sleeper->stack, 0, walked->arguments.nr));
	return seconds() - start;
}

CASE(a_process_that_keeps_its_mmap_lock)
{
	const unsigned int hour = 3600000;
	pid_t caller;

	freeze();
	start_sleeper(hold_mmap_lock, SYS_mprotect);
	CHECK(time_to_give_up(0, 0) >= 0.9);
	CHECK(time_to_give_up(0, 100) >= 0.09);
	time_to_give_up(USTACK_NO_WAIT, hour);

	caller = spawn();
	if (!caller)
		FAIL("gave up after %f s", time_to_give_up(0, hour));
	WAIT_UNTIL(sleeps_in(caller, SYS_ioctl));
	TRY(kill(caller, SIGKILL));
	CHECK_EQ(status_of(caller), SIGKILL);

	thaw();
}

CASE(ustack_dump_tells_why_it_cannot_go_on)
{
	char *dump = NULL;
	size_t size = 0;
	FILE *tool;

	freeze();
	start_sleeper(hold_mmap_lock, SYS_mprotect);
	tool = popen(text("ustack dump %d", sleeper->tid), "r");
	TRY(getdelim(&dump, &size, 0, tool));
	CHECK_EQ(pclose(tool), 0);
	fputs(dump, stdout);
	CHECK(strstr(dump, " shadow_syscall in ") && strstr(dump, "[cut: would have to wait]"));
	thaw();
}
