/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _USTACK_SAMPLE_SOURCES_H
#define _USTACK_SAMPLE_SOURCES_H

#include <linux/types.h>

/* Called for each event, in the task that it concerns, in any context. */
typedef void (*ustack_sample_hit_t)(void *data);

int ustack_sample_on_syscalls(ustack_sample_hit_t func, void *data);
int ustack_sample_on_switches(ustack_sample_hit_t func, void *data);
int ustack_sample_on_timer(ustack_sample_hit_t func, void *data, u32 period_ns);

/* Stop the source that runs, if any, and wait for its last call to return. */
void ustack_sample_stop(void);

/* The global ID of the process that the caller knows as @pid, or 0. */
pid_t ustack_sample_process_of(pid_t pid);

#endif /* _USTACK_SAMPLE_SOURCES_H */
