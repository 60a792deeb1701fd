/* SPDX-License-Identifier: GPL-2.0 */
#ifndef STRESS_WORKLOAD_H
#define STRESS_WORKLOAD_H

/* Threads that fork, execute, exit, take signals and unload libraries, until told to stop. */
#include "library.h"

enum chore { FORK, EXEC, THREAD, SIGNAL, DLCLOSE, CHORES };

struct workload {
	bool stop;
	/* The thread of each chore, and how often it has done it. */
	pid_t tids[CHORES];
	unsigned long done[CHORES];
};

/* Runs in the calling process, in a scratch folder. @workload may be shared memory. */
void run_workload(struct workload *workload);

bool has_done_each(const struct workload *workload, unsigned long times);
void print_workload(const struct workload *workload);

#endif /* STRESS_WORKLOAD_H */
