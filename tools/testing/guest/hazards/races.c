// SPDX-License-Identifier: GPL-2.0
/* Requests that come at the worst moment. */
#include <sched.h>
#include <sys/ptrace.h>

#include "perf.h"
#include "tracer.h"

static int tracer;

static void enter(void)
{
	shadow_syscall(NULL, SYS_getppid, 0, 0, 0, 0);
}

/*
 * A watchpoint traps right after a write to the task's cookie or mask, as an
 * NMI might, and a second tracer requests there. Returns whether the entry made
 * that many writes.
 */
static bool interrupt_write(enum ut_event word, unsigned int writes, struct perf *perf)
{
	const struct ut_record *ours, *theirs;
	int intruder = TRACER(.log_kb = 4);
	struct stack first;
	struct log log;
	bool struck;

	ARM(intruder, .event = word, .scope = UT_THREAD, .skip = writes, .count = 1);
	enter();
	first = entered;
	disarm(intruder);
	log = take(intruder);
	check_balance(&log, true);
	struck = log.requests.nr;
	CHECK_EQ(counts(intruder).queued, struck);
	CHECK_EQ(counts(intruder).in_nmi, struck);

	ours = one_stack(tracer);
	CHECK_WHOLE(ours, &first);
	if (perf) {
		struct perf_news news = perf_read(perf);

		CHECK(news.samples == 1 && news.chains == 1);
		CHECK_EQ(news.sample_cookie, ours->cookie);
		CHECK_EQ(news.chain_cookie, ours->cookie);
	}
	if (struck) {
		theirs = log.stacks.at[0];
		if (!is_gone(theirs))
			CHECK_WHOLE(theirs, &first);
		/* The first write of an entry comes long before its end. */
		CHECK(writes || (theirs->cookie == ours->cookie && !is_gone(theirs)));
		CHECK_OP(trace(intruder)->cookie, !=, theirs->cookie);
	}
	CHECK_OP(trace(tracer)->cookie, !=, ours->cookie);
	close(intruder);
	return struck;
}

static void interrupt_every_write(struct perf *perf)
{
	for (int word = UT_WATCH_MASK; word <= UT_WATCH_COOKIE; word++) {
		unsigned int writes = 0;

		while (interrupt_write(word, writes, perf))
			CHECK_OP(++writes, <, 20);
		/* At least one as the entry begins, and one as it ends. */
		CHECK_OP(writes, >=, 2);
	}
}

CASE(an_nmi_after_each_write_of_our_minting_and_of_the_reset)
{
	tracer = TRACER();
	ARM(tracer, ON_SYSCALL(SYS_getppid));
	interrupt_every_write(NULL);
}

CASE(an_nmi_after_each_write_of_the_kernels_minting)
{
	struct perf perf = perf_on_syscall(SYS_getppid);

	tracer = TRACER();
	ARM(tracer, ON_SYSCALL(SYS_getppid));
	interrupt_every_write(&perf);
}

static void nap(void)
{
	struct timespec time = { .tv_nsec = 2000000 };

	TRY(shadow_syscall(NULL, SYS_nanosleep, (long)&time, 0, 0, 0));
}

static void *spin_idly(void *unused)
{
	TRY(sched_setscheduler(0, SCHED_IDLE, &(struct sched_param){}));
	for (;;)
		shadow_spin(1000000);
	return NULL;
}

/*
 * Have another thread take the FPU whenever this one sleeps. This one then
 * reloads its registers after its last check for task work.
 */
static void share_the_fpu(void)
{
	pin(0);
	start_thread(spin_idly, NULL);
}

CASE(a_request_after_the_last_check_never_gets_the_next_entrys_stack)
{
	size_t late = 0;

	share_the_fpu();
	tracer = TRACER();
	for (int tries = 0; late < 3; tries++) {
		struct ut_step next;
		struct log log;

		CHECK_OP(tries, <, 100);
		ARM(tracer, .name = "x86_fpu_regs_activated", .scope = UT_THREAD, .tag = 1);
		descend(3, nap);
		next = run_step(tracer, UT_REQUEST, 0);
		disarm(tracer);

		log = take(tracer);
		CHECK_EQ(next.result, 0);
		check_balance(&log, true);
		for (size_t j = 0; j < log.stacks.nr; j++)
			CHECK_EQ(same_stack(log.stacks.at[j], &entered),
				 log.stacks.at[j]->cookie == next.cookie);
		late += log.stacks.nr - 1;
	}
}

/* The NMI's interrupt is spent before the late request, so the program does run after that. */
CASE(an_earlier_nmi_does_not_vouch_for_a_late_request)
{
	int late = TRACER(), seen = 0;
	struct ut_step step = { .op = UT_REQUEST_NMI };
	struct ut_run run = { (uint64_t)&step, 1 };
	struct stack first;
	struct log log;

	share_the_fpu();
	tracer = TRACER(.flags = UT_CALLBACK_SLEEPS);
	ARM(late, .name = "x86_fpu_regs_activated", .scope = UT_THREAD);
	/* Two entries at one instruction and one stack pointer, from different callers. */
	for (int tries = 0; seen < 3; tries++) {
		CHECK_OP(tries, <, 500);
		shadow_syscall(&first, SYS_ioctl, tracer, UT_RUN, (long)&run, 0);
		shadow_syscall(NULL, SYS_getppid, 0, 0, 0, 0);

		log = take(late);
		for (size_t i = 0; i < log.stacks.nr; i++) {
			if (log.stacks.at[i]->cookie != step.cookie)
				continue;
			if (!is_gone(log.stacks.at[i]))
				CHECK_WHOLE(log.stacks.at[i], &first);
			seen++;
		}
	}
}

/* Forcing an interrupt for each late request would never let this task back to user space. */
CASE(late_requests_with_a_sleeping_callback_make_progress)
{
	struct log log;

	share_the_fpu();
	tracer = TRACER(.flags = UT_CALLBACK_SLEEPS, .opts.max_stack = 1);
	ARM(tracer, .name = "x86_fpu_regs_activated", .scope = UT_THREAD);
	WAIT_UNTIL(counts(tracer).delivered >= 10);
	disarm(tracer);
	log = take(tracer);
	check_balance(&log, true);
}

static struct stack *expected;

/* Have a child stop in the middle of a fork(), where ptrace runs its task work. */
static pid_t stop_in_fork(void)
{
	pid_t child = spawn();
	unsigned long grandchild;

	if (!child) {
		TRY(ptrace(PTRACE_TRACEME, 0, 0, 0));
		raise(SIGSTOP);
		shadow_syscall(expected, SYS_fork, SIGCHLD, 0, 0, 0);
		_exit(0);
	}
	CHECK(WIFSTOPPED(status_of(child)));
	TRY(ptrace(PTRACE_SETOPTIONS, child, 0, PTRACE_O_TRACEFORK));
	ARM(tracer, ON_SYSCALL(SYS_fork), .id = child);
	TRY(ptrace(PTRACE_CONT, child, 0, 0));
	CHECK_EQ(status_of(child) >> 16, PTRACE_EVENT_FORK);
	TRY(ptrace(PTRACE_GETEVENTMSG, child, 0, &grandchild));
	TRY(kill(grandchild, SIGKILL));
	while (!WIFSIGNALED(status_of(grandchild)))
		;
	return child;
}

static void ask_at_the_end_of_fork(bool replace)
{
	int second = open_device();
	const struct ut_record *early, *late;
	pid_t child;

	tracer = TRACER();
	expected = shared(sizeof(*expected));
	child = stop_in_fork();
	early = one_stack(tracer);
	CHECK_WHOLE(early, expected);

	if (replace)
		run_step(tracer, UT_CANCEL, 0);
	else
		ARM(tracer, .name = "sys_exit", .id = child, .count = 1);
	CHECK_EQ(register_tracer(second, (struct ut_register){}), 0);
	ARM(second, .name = "sys_exit", .id = child, .count = 1);
	TRY(ptrace(PTRACE_DETACH, child, 0, 0));
	reap(child);

	late = one_stack(second);
	CHECK_EQ(late->cookie, early->cookie);
	CHECK_WHOLE(late, expected);
	CHECK_EQ(counts(tracer).entered, 1);
	CHECK_EQ(counts(tracer).repeated, !replace);
}

CASE(task_work_in_the_middle_of_an_entry_does_not_end_it)
{
	ask_at_the_end_of_fork(false);
}

CASE(a_new_tracer_is_not_taken_for_one_that_was_served)
{
	ask_at_the_end_of_fork(true);
}
