/* SPDX-License-Identifier: GPL-2.0 */
/*
 * What every case shares. Only samples taken inside HOT() are judged, by the
 * directives at the top of the case: see ../case.py.
 */
#define _GNU_SOURCE
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/time.h>

#include "../frame.h"

#ifdef __aarch64__
#include "arm64/sampled.h"
#define ILLEGAL_INSTRUCTION "udf #0"
#else
#define name_thread(name) prctl(PR_SET_NAME, name)
#define ILLEGAL_INSTRUCTION "ud2"
#endif

static atomic_int time_is_up;

static void on_timer(int number)
{
	time_is_up = 1;
}

/* Repeat a statement for 0.4 s of CPU time, under the thread name "@" CASE. */
#define HOT(statement)							\
	do {								\
		struct itimerval once = { .it_value.tv_usec = 400000 };	\
									\
		time_is_up = 0;						\
		signal(SIGPROF, on_timer);				\
		setitimer(ITIMER_PROF, &once, NULL);			\
		name_thread("@" CASE);					\
		while (!time_is_up) {					\
			statement;					\
		}							\
		name_thread("cold");					\
	} while (0)

/* The same, and 40 times at least: a probe's samples are counted in hits, however slow. */
#define HOT_PROBED(statement) HOT(int round = 0; do { statement; } while (++round < 40))

/* main() calls outer(), which calls this: the case names it with FIRST. */
void FIRST(void);

/* Cases that define these do so in assembly. */
void chase(void *node);
void cipher(void);

FRAME void outer(void)
{
	FIRST();
	KEEP();
}

int main(void)
{
	outer();
	KEEP();
	return 0;
}
