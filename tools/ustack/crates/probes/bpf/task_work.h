/* SPDX-License-Identifier: GPL-2.0 OR MIT */
#ifndef USTACK_TASK_WORK_H
#define USTACK_TASK_WORK_H

/* BPF's task work: a callback that may sleep, on a task's way back to user space. */
#include "ring.h"

/* Only newer headers have this. The kernel knows it by its name. */
struct bpf_task_work {
	__u64 opaque;
};

int bpf_task_work_schedule_resume(struct task_struct *task, struct bpf_task_work *work, void *map,
				  int (*callback)(struct bpf_map *, void *, void *)) __weak __ksym;

#endif /* USTACK_TASK_WORK_H */
