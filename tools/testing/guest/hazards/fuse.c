// SPDX-License-Identifier: GPL-2.0
/* Tables and stacks on FUSE, whose server may lie, or never answer. */
#include <sys/mount.h>
#include <sys/stat.h>

#include "assembly.h"
#include "fuse_server.h"

#define LIBRARY "fuse/library.so"

static struct fuse_server *server;
static struct library library;
static struct stack *expected;
static int tracer;
static uint32_t reads = FUSE_ASYNC_READ;

static void start(unsigned int flags)
{
	enter_scratch();
	/* Before the tracer, which the server would otherwise keep open. */
	server = mount_fuse("fuse", NARROW, reads);
	expected = shared(sizeof(*expected));
	tracer = TRACER();
	check_traced_whole(tracer);
	close(tracer);
	tracer = TRACER(.opts.flags = flags);
}

static void load_without_tables(void)
{
	library = open_library(LIBRARY);
	evict_tables(&library, LIBRARY);
}

CASE(a_walk_waits_for_tables_that_are_not_in_memory)
{
	start(0);
	load_without_tables();
	CHECK_WHOLE(trace_through(&library, tracer), &entered);
}

CASE(mounts_that_look_alike_share_no_rules)
{
	struct stat first, second;

	start(0);
	cache_library(LIBRARY, tracer);
	mount_fuse("twin", WIDE, reads);
	check_library("twin/library.so", tracer);

	/* The next mount gets this one's device number too. */
	TRY(stat(LIBRARY, &first));
	TRY(umount("fuse"));
	reap(server->pid);
	mount_fuse("heir", WIDE, reads);
	TRY(stat("heir/library.so", &second));
	CHECK(first.st_ino == second.st_ino && first.st_ctime == second.st_ctime);
	CHECK_EQ(first.st_dev, second.st_dev);
	check_library("heir/library.so", tracer);
}

CASE(a_walk_that_may_not_wait_does_not)
{
	const struct ut_record *stack;

	start(USTACK_NO_WAIT);
	load_without_tables();
	WRITE_ONCE(server->silent, true);
	stack = trace_through(&library, tracer);
	CHECK_PART(stack, &entered, 0, FRAMES_BEFORE_HOP);
	CHECK_EQ(stack->end, USTACK_END_WOULD_WAIT);
	_exit(0);
}

static long leaving_call;

static void enter_kernel(void)
{
	shadow_syscall(expected, leaving_call, 0, 0, 0, 0);
}

static void through_silent_tables(void)
{
	load_without_tables();
	WRITE_ONCE(server->silent, true);
	library.hop(enter_kernel);
}

/* MADV_RANDOM has a fault read its one page itself, which FUSE does unkillably. */
static void on_silent_stack(int advice)
{
	void *page = map(PAGE, MAP_PRIVATE, TRY(open(LIBRARY, O_RDONLY)));

	TRY(madvise(page, PAGE, advice));
	WRITE_ONCE(server->silent, true);
	syscall_on_stack(0, 0, 0, page, leaving_call);
}

static void on_silent_stack_read_ahead(void)
{
	on_silent_stack(MADV_NORMAL);
}

static void on_silent_stack_read_alone(void)
{
	on_silent_stack(MADV_RANDOM);
}

static pid_t start_victim(void (*run)(void), long system_call)
{
	pid_t child;

	leaving_call = system_call;
	ARM(tracer, ON_SYSCALL(system_call), .scope = UT_GROUP);
	child = spawn();
	if (!child) {
		run();
		_exit(0);
	}
	return child;
}

static void check_exit_does_not_wait(void (*run)(void), unsigned int frames)
{
	const struct ut_record *stack;
	pid_t victim;

	start(0);
	victim = start_victim(run, SYS_exit_group);
	WAIT_UNTIL(state_of(victim) == 'Z');
	stack = one_stack(tracer);
	CHECK_EQ(stack->nr, frames);
	CHECK(stack->end == USTACK_END_WOULD_WAIT || stack->end == USTACK_END_UNREADABLE);
	if (expected->nr)
		CHECK_PART(stack, expected, 0, frames);
}

CASE(an_exiting_task_does_not_wait_for_tables)
{
	check_exit_does_not_wait(through_silent_tables, 3);
}

CASE(an_exiting_task_does_not_wait_for_its_stack)
{
	check_exit_does_not_wait(on_silent_stack_read_ahead, 1);
}

/* Start a victim, and wait until its walk is stuck, or has given up without waiting. */
static pid_t block(void (*run)(void))
{
	pid_t victim = start_victim(run, SYS_getppid);

	WAIT_UNTIL(READ_ONCE(server->ignored) || counts(tracer).delivered);
	return victim;
}

static void kill_victim(pid_t victim)
{
	TRY(kill(victim, SIGKILL));
	if (!reads)
		TRY(kill(server->pid, SIGKILL));
	WAIT_UNTIL(state_of(victim) == 'Z');
	status_of(victim);
}

static void check_harms_only_itself(void (*run)(void))
{
	const struct ut_record *stack;
	pid_t victim;
	int other;

	start(0);
	victim = block(run);

	/* Others register, are walked and cancel. */
	other = TRACER();
	write_library("local.so", WIDE);
	cache_library("./local.so", other);
	run_step(other, UT_CANCEL, 0);

	kill_victim(victim);
	stack = one_stack(tracer);
	CHECK_OP(stack->nr, >=, 1);
	CHECK_OP(stack->end, !=, USTACK_END_OUTERMOST);
}

CASE(a_walk_stuck_on_tables_holds_nobody_up_and_can_be_killed)
{
	check_harms_only_itself(through_silent_tables);
}

CASE(so_does_one_on_a_silent_stack)
{
	check_harms_only_itself(on_silent_stack_read_ahead);
}

CASE(so_does_one_on_a_silent_stack_that_is_never_read_ahead)
{
	check_harms_only_itself(on_silent_stack_read_alone);
}

/* Once such a server has taken a read, FUSE lets nobody go: neither a walk nor the program. */
CASE(a_server_without_asynchronous_reads_holds_its_walk_until_it_dies)
{
	reads = 0;
	check_harms_only_itself(through_silent_tables);
}

static void close_and_block(void)
{
	close(tracer);
	through_silent_tables();
}

CASE(cancel_and_rmmod_do_not_wait_for_a_stuck_walk)
{
	pid_t victim;

	start(0);
	victim = block(close_and_block);
	CHECK_EQ(counts(tracer).delivered, 0);
	close(tracer);
	unload("ustack_test");
	if (try_unload("ustack"))
		FAIL("the module went while a task was in it");
	kill_victim(victim);
	unload("ustack");
}
