// SPDX-License-Identifier: GPL-2.0
/* Point 4 of the contract: the stack is the one that the task entered the kernel with. */
#include <sched.h>
#include <sys/ptrace.h>

#include "tracer.h"

static int tracer;
/* A child's shadow stack. */
static struct stack *expected;

static void start(void)
{
	tracer = TRACER();
	expected = shared(sizeof(*expected));
}

static void execute(const char *program)
{
	char *const arguments[] = { (char *)program, "--true", NULL };

	shadow_syscall(expected, SYS_execve, (long)program, (long)arguments, (long)environ, 0);
}

static void execute_self(void)
{
	execute("/proc/self/exe");
	FAIL("execve: %m");
}

static pid_t in_child(void (*run)(void))
{
	pid_t child = spawn();

	if (!child) {
		descend(3, run);
		_exit(0);
	}
	reap(child);
	return child;
}

/* The one request was accepted, and its callback has the whole of the expected stack. */
static const struct ut_record *check_old_stack(void)
{
	struct log log = take(tracer);

	CHECK_EQ(log.stacks.nr, 1);
	check_balance(&log, false);
	CHECK_WHOLE(log.stacks.at[0], expected);
	return log.stacks.at[0];
}

CASE(a_request_before_execve_gets_the_old_program)
{
	const struct ustack_frame *old, *now;

	start();
	ARM(tracer, ON_SYSCALL(SYS_execve), .scope = UT_GROUP);
	in_child(execute_self);
	old = frames_of(check_old_stack());

	/* Frame 0 is the same instruction here, whose offset and build ID other cases check. */
	now = frames_of(trace(tracer));
	CHECK(old->build_id_size && !memcmp(old, now, sizeof(*old)));
}

static void execute_nothing(void)
{
	execute("/dev/null");
	CHECK_EQ(errno, EACCES);
}

static void execute_garbage(void)
{
	const char *path = text("/tmp/garbage.%d", getpid());

	set_file(path, "not a program");
	execute(path);
	CHECK_EQ(errno, ENOEXEC);
	TRY(unlink(path));
}

CASE(a_failed_execve_keeps_its_stack)
{
	start();
	ARM(tracer, ON_SYSCALL(SYS_execve), .scope = UT_GROUP);
	in_child(execute_nothing);
	check_old_stack();
	in_child(execute_garbage);
	check_old_stack();

	disarm(tracer);
	ARM(tracer, .name = "sys_exit", .arg = 2, .value = (uint32_t)-ENOEXEC, .scope = UT_GROUP);
	in_child(execute_garbage);
	check_old_stack();
}

CASE(a_request_late_in_execve_says_that_the_stack_is_gone)
{
	start();
	ARM(tracer, .name = "sched_process_exec", .scope = UT_GROUP);
	in_child(execute_self);
	CHECK(is_gone(one_stack(tracer)));
}

/* The debugger's SIGTRAP comes before the task work, and makes arm64 forget the system call. */
CASE(so_it_does_with_a_signal_pending)
{
	pid_t child;

	start();
	ARM(tracer, .name = "sched_process_exec", .scope = UT_GROUP);
	child = spawn();
	if (!child) {
		TRY(ptrace(PTRACE_TRACEME, 0, 0, 0));
		execute_self();
	}
	CHECK(WIFSTOPPED(status_of(child)));
	TRY(ptrace(PTRACE_DETACH, child, 0, 0));
	reap(child);
	CHECK(is_gone(one_stack(tracer)));
}

static void check_old_or_gone(const struct ut_record *stack)
{
	if (!is_gone(stack))
		CHECK_WHOLE(stack, expected);
}

CASE(no_request_in_execve_gets_the_new_program)
{
	int middle, late;
	uint64_t cookie;

	start();
	middle = TRACER();
	late = TRACER();
	ARM(middle, .name = "sched_prepare_exec", .scope = UT_GROUP);
	in_child(execute_self);
	check_old_or_gone(one_stack(middle));

	ARM(tracer, ON_SYSCALL(SYS_execve), .scope = UT_GROUP);
	ARM(late, .name = "sched_process_exec", .scope = UT_GROUP);
	in_child(execute_self);
	cookie = check_old_stack()->cookie;
	for (int i = 0; i < 2; i++) {
		const struct ut_record *stack = one_stack(i ? late : middle);

		CHECK_EQ(stack->cookie, cookie);
		check_old_or_gone(stack);
	}
}

static void *call(void *function)
{
	descend(2, function);
	return NULL;
}

static void execute_in_thread(void)
{
	join(start_thread(call, execute_self));
}

CASE(a_thread_that_takes_over_its_leaders_id_keeps_its_request)
{
	struct log log;
	pid_t child;

	start();
	ARM(tracer, ON_SYSCALL(SYS_execve), .scope = UT_GROUP);
	ARM(tracer, .name = "sched_process_exec", .scope = UT_GROUP);
	child = in_child(execute_in_thread);

	log = take(tracer);
	CHECK_EQ(log.requests.nr, 2);
	CHECK_OP(log.requests.at[0]->tid, !=, child);
	CHECK_EQ(log.requests.at[1]->tid, child);
	CHECK_EQ(log.requests.at[1]->result, 1);
	check_balance(&log, false);
	CHECK_WHOLE(log.stacks.at[0], expected);
}

static void scribble(void)
{
	char bytes[4 * PAGE];

	explicit_bzero(bytes, sizeof(bytes));
}

/* The child's frames are on this stack, which is the parent's again at once. */
static pid_t vfork_and_scribble(void)
{
	pid_t child = vfork();

	if (!child)
		descend(5, execute_self);
	scribble();
	return child;
}

static void vfork_once(void)
{
	reap(TRY(vfork_and_scribble()));
	/* The child has left its calls on our shadow stack. */
	_exit(0);
}

CASE(a_vfork_child_is_walked_before_its_parent_runs_again)
{
	start();
	ARM(tracer, ON_SYSCALL(SYS_execve), .scope = UT_GROUP);
	for (int i = 0; i < 3; i++) {
		in_child(vfork_once);
		check_old_stack();
	}
}

static void exit_process(void)
{
	shadow_syscall(expected, SYS_exit_group, 0, 0, 0, 0);
}

static void exit_thread(void)
{
	shadow_syscall(expected, SYS_exit, 0, 0, 0, 0);
}

/* An exiting task waits for no page, so have the tables read first. */
static void warm_up(void)
{
	check_traced_whole(tracer);
}

CASE(a_request_before_exit_gets_the_stack)
{
	start();
	warm_up();
	ARM(tracer, ON_SYSCALL(SYS_exit_group), .scope = UT_GROUP);
	in_child(exit_process);
	check_old_stack();
}

/* Also shows that a task_struct which is used again starts afresh. */
CASE(an_exiting_thread_is_walked_before_its_stack_is_used_again)
{
	const size_t size = 32 * PAGE;
	char *stack = map(size, MAP_PRIVATE, -1);
	pthread_attr_t attributes;
	uint64_t last = 0, cookie;
	pthread_t thread;

	start();
	join(start_thread(call, warm_up));
	ARM(tracer, ON_SYSCALL(SYS_exit));
	pthread_attr_init(&attributes);
	pthread_attr_setstack(&attributes, stack, size);
	for (int i = 1; i <= 60; i++) {
		CHECK_EQ(pthread_create(&thread, &attributes, call, exit_thread), 0);
		join(thread);
		memset(stack, 0xff, size);
		WAIT_UNTIL(counts(tracer).delivered > (uint64_t)i);
		cookie = check_old_stack()->cookie;
		CHECK_OP(cookie, !=, last);
		last = cookie;
	}
}

static void wait_for_signal(void)
{
	shadow_syscall(expected, SYS_pause, 0, 0, 0, 0);
}

CASE(a_task_that_is_killed_in_its_sleep_gives_its_stack)
{
	pid_t child;

	start();
	warm_up();
	ARM(tracer, ON_SYSCALL(SYS_pause), .scope = UT_GROUP);
	child = spawn();
	if (!child)
		descend(3, wait_for_signal);
	WAIT_UNTIL(sleeps_in(child, SYS_pause));
	TRY(kill(child, SIGKILL));
	CHECK_EQ(status_of(child), SIGKILL);
	check_old_stack();
}

static void on_signal(int number)
{
}

static void take_signal(void)
{
	signal(SIGUSR1, on_signal);
	TRY(shadow_syscall(expected, SYS_tgkill, getpid(), gettid(), SIGUSR1, 0));
}

CASE(a_request_before_a_signal_gets_the_interrupted_stack)
{
	start();
	ARM(tracer, ON_SYSCALL(SYS_tgkill));
	take_signal();
	check_old_stack();
}

CASE(a_request_in_signal_delivery_never_gets_the_handler)
{
	start();
	ARM(tracer, .name = "signal_deliver");
	take_signal();
	check_old_or_gone(one_stack(tracer));
}

CASE(a_request_in_sigreturn_says_that_the_stack_is_gone)
{
	start();
	ARM(tracer, ON_SYSCALL(SYS_rt_sigreturn));
	take_signal();
	CHECK(is_gone(one_stack(tracer)));

	/* Here, sigreturn has replaced the registers already. */
	disarm(tracer);
	ARM(tracer, .event = UT_KPROBE, .name = "restore_altstack");
	take_signal();
#ifdef __aarch64__
	check_old_stack();
#else
	CHECK(is_gone(one_stack(tracer)));
#endif
}

CASE(a_child_does_not_inherit_its_parents_request)
{
	pid_t child;
	struct log log;

	start();
	ARM(tracer, ON_SYSCALL(SYS_fork));
	/* The child's first event is its return from this very call. */
#ifdef __aarch64__
	ARM(tracer, .event = UT_KPROBE, .name = "schedule_tail", .scope = UT_GROUP, .tag = 1);
#else
	ARM(tracer, .name = "sys_exit", .arg = 2, .value = 0, .scope = UT_GROUP, .tag = 1);
#endif
	child = TRY(shadow_syscall(expected, SYS_fork, SIGCHLD, 0, 0, 0));
	if (!child)
		_exit(0);
	reap(child);
	disarm(tracer);

	log = take(tracer);
	check_balance(&log, true);
	for (int i = 0; i < 2; i++) {
		size_t found = 0;

		for (size_t j = 0; j < log.stacks.nr; j++)
			found += log.stacks.at[j]->tid == (i ? child : getpid()) &&
				 same_stack(log.stacks.at[j], expected);
		CHECK_EQ(found, 1);
	}
}
