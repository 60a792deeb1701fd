// SPDX-License-Identifier: GPL-2.0
/*
 * untraced syscall | fault | switch | once COMMAND...
 *
 * Prints the ticks that one such thing takes.
 */
#define _GNU_SOURCE
#include <err.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include "ticks.h"

#define ROUNDS 401

static long time_syscall(void)
{
	long start = ticks();

	getppid();
	return ticks() - start;
}

/* A read, which maps the zero page and so leaves the allocator out of it. */
static long time_fault(void)
{
	static char pages[ROUNDS + 1][4096];
	static int next;
	long start = ticks();

	__atomic_load_n(pages[++next], __ATOMIC_RELAXED);
	return ticks() - start;
}

/* There and back. Real-time tasks take turns with no arithmetic on their history. */
static long time_switch(void)
{
	long start = ticks();

	sched_yield();
	return ticks() - start;
}

/* Nanoseconds of CPU time, which are ticks too: the counter runs on while a task waits. */
static long time_command(char **command)
{
	struct rusage usage;
	struct timeval sum;
	int status;

	if (!vfork()) {
		execvp(command[0], command);
		_exit(127);
	}
	if (wait3(&status, 0, &usage) < 0 || status)
		errx(1, "%s failed", command[0]);
	timeradd(&usage.ru_utime, &usage.ru_stime, &sum);
	return sum.tv_sec * 1000000000 + sum.tv_usec * 1000;
}

static void print_median(long (*measure)(void))
{
	long values[ROUNDS];

	for (int i = 0; i < ROUNDS; i++)
		values[i] = measure();
	printf("%ld\n", median(values, ROUNDS));
}

static void take_turns(void)
{
	struct sched_param lowest = { .sched_priority = 1 };

	if (sched_setscheduler(0, SCHED_FIFO, &lowest))
		err(1, "sched_setscheduler");
}

int main(int argc, char **argv)
{
	const char *what = argc > 1 ? argv[1] : "";
	pid_t partner;

	if (!strcmp(what, "syscall")) {
		print_median(time_syscall);
	} else if (!strcmp(what, "fault")) {
		print_median(time_fault);
	} else if (!strcmp(what, "switch")) {
		take_turns();
		partner = fork();
		while (!partner)
			sched_yield();
		print_median(time_switch);
		kill(partner, SIGKILL);
	} else if (!strcmp(what, "once") && argc > 2) {
		printf("%ld\n", time_command(argv + 2));
	} else {
		errx(2, "usage: untraced syscall | fault | switch | once COMMAND...");
	}
	return 0;
}
