// SPDX-License-Identifier: GPL-2.0
/*
 * untraced syscall | fault | switch
 *
 * Prints the ticks that one such thing takes.
 */
#define _GNU_SOURCE
#include <err.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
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
	} else {
		errx(2, "usage: untraced syscall | fault | switch");
	}
	return 0;
}
