/* SPDX-License-Identifier: GPL-2.0 */
/* Walking a stopped tracee through /dev/ustack. */
#ifndef WALK_H
#define WALK_H

#include <stdbool.h>
#include <sys/types.h>

#include <linux/ustack.h>

#define MAX_FRAMES 1024

struct stack {
	unsigned int nr;
	unsigned long addresses[MAX_FRAMES];
};

struct walk {
	unsigned int nr;
	enum ustack_end end;
	struct ustack_frame frames[MAX_FRAMES];
};

int open_memory(pid_t tid);
void walk_task(struct walk *walk, pid_t tid, int memory);
unsigned int agreeing_frames(const struct walk *walk, const struct stack *expected);
bool walk_is(const struct walk *walk, const struct stack *expected);
void print_both(pid_t tid, const struct walk *walk, const struct stack *expected);
pid_t start_traced(char **command);
void stay_on_this_cpu(void);

#endif
