// SPDX-License-Identifier: GPL-2.0
#include <spawn.h>
#include <sys/epoll.h>

#include "workload.h"

static struct workload *state;

static void fork_and_exit(unsigned long round)
{
	pid_t child = TRY(fork());

	if (!child) {
		if (round % 2)
			raise(SIGKILL);
		_exit(0);
	}
	CHECK_EQ(status_of(child), round % 2 ? SIGKILL : 0);
}

static void execute(unsigned long round)
{
	static char * const arguments[] = { "workload", "--true", NULL };
	pid_t child;

	CHECK_EQ(posix_spawn(&child, "/proc/self/exe", NULL, NULL, arguments, environ), 0);
	reap(child);
}

static void *end_at_once(void *unused)
{
	return NULL;
}

static void start_and_join(unsigned long round)
{
	join(start_thread(end_at_once, NULL));
}

static unsigned long signals;

static void on_signal(int number)
{
	sched_yield();
	INCREMENT(signals);
}

static void take_signal(unsigned long round)
{
	TRY(raise(SIGUSR1));
	CHECK_EQ(READ_ONCE(signals), round + 1);
}

static void yield(void)
{
	sched_yield();
}

static void load_and_unload(unsigned long round)
{
	struct library library = open_library(round % 2 ? "./wide.so" : "./narrow.so");

	library.hop(yield);
	close_library(&library);
}

static const struct {
	const char *name;
	void (*run)(unsigned long round);
	/* Keeps the dear ones from taking all the time. */
	int rest_ms;
} chores[CHORES] = {
	[FORK] = { "forks", fork_and_exit, 100 },
	[EXEC] = { "execs", execute, 200 },
	[THREAD] = { "threads", start_and_join, 40 },
	[SIGNAL] = { "signals", take_signal, 20 },
	[DLCLOSE] = { "dlcloses", load_and_unload, 80 },
};

static void *repeat(void *number)
{
	const enum chore chore = (long)number;
	int poller = TRY(epoll_create1(EPOLL_CLOEXEC));
	struct epoll_event event;

	WRITE_ONCE(state->tids[chore], gettid());
	for (unsigned long round = 0; !READ_ONCE(state->stop); round++) {
		chores[chore].run(round);
		INCREMENT(state->done[chore]);
		/* No signal is due, so nothing may interrupt this. */
		TRY(epoll_wait(poller, &event, 1, chores[chore].rest_ms));
	}
	return NULL;
}

void run_workload(struct workload *workload)
{
	pthread_t threads[CHORES];
	sigset_t children;

	state = workload;
	signal(SIGUSR1, on_signal);
	/* Even an ignored signal can wake a thread, if the one that it is for has it blocked. */
	sigemptyset(&children);
	sigaddset(&children, SIGCHLD);
	pthread_sigmask(SIG_BLOCK, &children, NULL);
	write_library("narrow.so", NARROW);
	write_library("wide.so", WIDE);
	for (long chore = 0; chore < CHORES; chore++)
		threads[chore] = start_thread(repeat, (void *)chore);
	for (int chore = 0; chore < CHORES; chore++)
		join(threads[chore]);
}

bool has_done_each(const struct workload *workload, unsigned long times)
{
	for (int chore = 0; chore < CHORES; chore++) {
		if (READ_ONCE(workload->done[chore]) < times)
			return false;
	}
	return true;
}

void print_workload(const struct workload *workload)
{
	for (int chore = 0; chore < CHORES; chore++)
		printf("%lu %s%s", workload->done[chore], chores[chore].name,
		       chore + 1 < CHORES ? ", " : "\n");
}
