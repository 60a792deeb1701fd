/* SPDX-License-Identifier: GPL-2.0 */
#ifndef ASLEEP_WALK_H
#define ASLEEP_WALK_H

/* The caller's side of /dev/ustack, and tasks for it to walk. */
#include <linux/ustack.h>

#include "shadow.h"
#include "system.h"

#define ROOM 128

struct walked {
	struct ustack_walk arguments;
	/* A field of a later release. */
	uint64_t unknown;
	struct ustack_frame frames[ROOM];
};

int open_memory(pid_t pid);

/* Arguments for a whole stack. They last until the thread's next call. */
struct walked *prepare(int mem_fd, pid_t tid);

/* 0, or the ioctl's errno. */
int try_walk(struct walked *walked);

/* Prepare and walk, which must succeed. */
struct walked *walk(int mem_fd, pid_t tid);

/* Whether the walk has @nr frames of @expected, all trusted, from its frame @skip on. */
bool has_part(const struct walked *walked, const struct stack *expected, unsigned int skip,
	      unsigned int nr);
bool is_whole(const struct walked *walked, const struct stack *expected);

/* In shared memory. */
struct sleeper {
	pid_t tid;
	int mem_fd;
	struct stack stack;
};

/* In a sleeper: note the thread and its stack, and make a system call. */
long sleep_in(long number, long a, long b, long c);

/* The sleeper that the next child or thread is to be. */
extern struct sleeper *sleeper;

/* Run @run in a child, and wait until that sleeps in a system call. */
struct sleeper *start_sleeper(void (*run)(void), long number);
void wait_until_asleep(struct sleeper *which, long number);

/* A @run that sleeps in SYS_pause. */
void pause_forever(void);

/* The sleeper's stack comes whole, and it does not run for that. */
void check_undisturbed(const struct sleeper *which);

#endif /* ASLEEP_WALK_H */
