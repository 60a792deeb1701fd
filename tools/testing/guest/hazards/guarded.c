// SPDX-License-Identifier: GPL-2.0
/* Stacks in memory whose faults are watched, by userfaultfd or by NUMA balancing. */
#include <alloca.h>
#include <linux/userfaultfd.h>
#include <sys/resource.h>

#include "../asleep/walk.h"
#include "assembly.h"
#include "tracer.h"

/* Read-write protection, which is newer than the C library's headers. */
#define FEATURE_RWP	(1 << 17)
#define MODE_RWP	(1 << 3)
#define RWPROTECT	_IOWR(UFFDIO, 9, struct uffdio_writeprotect)

#define MIB		(1UL << 20)

static struct stack *expected;
static int tracer;

/* Nobody serves the range, so a fault that goes to the server would never end. */
static int watch(void *start, size_t size, uint64_t mode)
{
	struct uffdio_api api = { .api = UFFD_API, .features = mode & MODE_RWP ? FEATURE_RWP : 0 };
	struct uffdio_register range = { { (uint64_t)start, size }, mode, 0 };
	int fd = TRY(syscall(SYS_userfaultfd, O_NONBLOCK));

	TRY(ioctl(fd, UFFDIO_API, &api));
	TRY(ioctl(fd, UFFDIO_REGISTER, &range));
	return fd;
}

static void protect(int fd, void *start, size_t size)
{
	TRY(ioctl(fd, RWPROTECT, &(struct uffdio_writeprotect){ { (uint64_t)start, size }, 1 }));
}

static void check_no_fault(int fd)
{
	struct uffd_msg message;

	CHECK(read(fd, &message, sizeof(message)) == -1 && errno == EAGAIN);
}

static pthread_t start_on(void *stack, size_t size, void *(*run)(void *))
{
	pthread_attr_t attributes;
	pthread_t thread;

	CHECK_EQ(pthread_attr_init(&attributes), 0);
	CHECK_EQ(pthread_attr_setstack(&attributes, stack, size), 0);
	CHECK_EQ(pthread_create(&thread, &attributes, run, NULL), 0);
	return thread;
}

static void *trace_and_sleep(void *unused)
{
	int hasty = TRACER(.opts.flags = USTACK_NO_WAIT), patient = TRACER();

	check_traced_whole(patient);
	check_traced_whole(hasty);
	descend(10, pause_forever);
	return NULL;
}

/* Returns the userfaultfd. */
static int check_resident_stack(char *stack, uint64_t mode)
{
	int fd;

	memset(stack, 0, MIB);
	fd = watch(stack, MIB, mode);
	sleeper = shared(sizeof(*sleeper));
	start_on(stack, MIB, trace_and_sleep);
	wait_until_asleep(sleeper, SYS_pause);
	check_undisturbed(sleeper);
	check_no_fault(fd);
	return fd;
}

CASE(a_resident_stack_under_userfaultfd_is_walked)
{
	check_resident_stack(map(MIB, MAP_PRIVATE, -1), UFFDIO_REGISTER_MODE_MISSING);
	check_resident_stack(map(MIB, MAP_PRIVATE, -1), UFFDIO_REGISTER_MODE_WP);
	check_resident_stack(shared(MIB), UFFDIO_REGISTER_MODE_MISSING);
	check_resident_stack(shared(MIB), UFFDIO_REGISTER_MODE_MINOR);
}

CASE(a_sleepers_stack_under_read_write_protection_is_not_waited_for)
{
	char *stack = map(MIB, MAP_PRIVATE, -1);
	int fd = check_resident_stack(stack, MODE_RWP);
	struct walked *walked;

	protect(fd, stack, MIB);
	walked = walk(sleeper->mem_fd, sleeper->tid);
	CHECK(has_part(walked, &sleeper->stack, 0, 1));
	CHECK_EQ(walked->arguments.end, USTACK_END_UNREADABLE);
	check_no_fault(fd);
}

/* A child makes a system call on a page that would give a second frame if it were read. */
static void check_protected_page(long number, unsigned int flags, enum ustack_end end)
{
	const struct ut_record *stack;
	pid_t child;

	tracer = TRACER(.opts.flags = flags);
	ARM(tracer, ON_SYSCALL(number), .scope = UT_GROUP);
	child = spawn();
	if (!child) {
		uint64_t *page = map(PAGE, MAP_PRIVATE, -1);
		int fd;

		*page = (uint64_t)after_call_without_table;
		fd = watch(page, PAGE, MODE_RWP);
		protect(fd, page, PAGE);
		syscall_on_stack(0, 0, 0, page, number);
		check_no_fault(fd);
		_exit(0);
	}
	reap(child);
	stack = one_stack(tracer);
	CHECK_EQ(stack->nr, 1);
	CHECK_EQ(stack->end, end);
	close(tracer);
}

CASE(nor_is_a_tasks_own)
{
	check_protected_page(SYS_getppid, 0, USTACK_END_UNREADABLE);
	check_protected_page(SYS_getppid, USTACK_NO_WAIT, USTACK_END_UNREADABLE);
	check_protected_page(SYS_exit_group, 0, USTACK_END_WOULD_WAIT);
}

/*
 * The stack has three groups of frames, too far apart to share a huge page. The
 * thread runs in the last, and leaves the middle one alone. A probe lies above it.
 */
#define GAP		(6 * MIB)
#define HINTED_STACK	(16 * MIB)

static char *probe;

static long faults(void)
{
	struct rusage usage;

	TRY(getrusage(RUSAGE_THREAD, &usage));
	return usage.ru_minflt;
}

/* The scan goes up through the addresses, so it has passed the middle frames too. */
static bool probe_was_hinted(void)
{
	long before;

	/* Only a thread that uses the CPU is scanned. */
	shadow_spin(2000000);
	faults();
	before = faults();
	WRITE_ONCE(*probe, 1);
	return faults() > before;
}

static void exit_once_hinted(void)
{
	/* The first hint may be older than the middle frames. */
	WAIT_UNTIL(probe_was_hinted());
	WAIT_UNTIL(probe_was_hinted());
	shadow_syscall(expected, SYS_exit_group, 0, 0, 0, 0);
}

static void leave_middle_frames(void)
{
	WRITE_ONCE(*(char *)alloca(GAP), 0);
	exit_once_hinted();
}

static void *enter_middle_frames(void *unused)
{
	probe = (char *)alloca(GAP) + GAP / 2;
	descend(10, leave_middle_frames);
	return NULL;
}

static void check_exit_with_hints(int advice)
{
	pid_t child;

	expected = shared(sizeof(*expected));
	tracer = TRACER();
	check_traced_whole(tracer);
	ARM(tracer, ON_SYSCALL(SYS_exit_group), .scope = UT_GROUP);
	child = spawn();
	if (!child) {
		char *stack = map(HINTED_STACK, MAP_PRIVATE, -1);

		TRY(madvise(stack, HINTED_STACK, advice));
		TRY(madvise(stack, HINTED_STACK, MADV_POPULATE_WRITE));
		if (advice == MADV_HUGEPAGE)
			CHECK_OP(number_in("/proc/self/smaps_rollup", "AnonHugePages:"), >=, 14336);
		join(start_on(stack, HINTED_STACK, enter_middle_frames));
	}
	reap(child);
	CHECK_WHOLE(one_stack(tracer), expected);
	close(tracer);
}

CASE(numa_hints_do_not_cut_the_stack_of_an_exiting_task)
{
	check_exit_with_hints(MADV_NOHUGEPAGE);
	/* With larger pages, a huge one is larger than the stack. */
	if (PAGE == 4096)
		check_exit_with_hints(MADV_HUGEPAGE);
}
