/* SPDX-License-Identifier: GPL-2.0 OR MIT */
#ifndef USTACK_TOOL_H
#define USTACK_TOOL_H

/* The tool's own tasks, and whether they get to run. */
#include <recorder.h>

#include "wire.h"

struct task_struct *bpf_task_from_vpid(__s32 pid) __ksym;
void bpf_task_release(struct task_struct *task) __ksym;

struct tool_task {
	__u64	address;	/* holds no reference, so it is valid only while pid matches */
	__u64	pid;
};

struct tool_task tool_tasks[NR_TOOL_TASKS];
/* The first bytes of the tool's thread name. */
__u64 tool_name;
__u64 event_mark;

static __always_inline __u64 name_of(struct task_struct *task)
{
	return *(__u64 *)task->comm;
}

/* The tool's main thread runs this once. Returns 1 if one of the tasks has gone. */
SEC("syscall")
int meet_workers(struct workers *workers)
{
	event_mark = workers->event_mark;
	tool_name = name_of(bpf_get_current_task_btf());
#pragma unroll
	for (int i = 0; i < NR_TOOL_TASKS; i++) {
		struct task_struct *task = bpf_task_from_vpid(workers->tids[i]);

		if (!task)
			return 1;
		tool_tasks[i] = (struct tool_task){ (__u64)task, task->pid };
		/* The guard comes last. */
		tool_pids[1] = task->tgid;
		bpf_task_release(task);
	}
	return 0;
}

static __always_inline bool is_another_tool(struct task_struct *task)
{
	return name_of(task->group_leader) == tool_name;
}

struct tool_state {
	__u64	runtime;	/* nanoseconds on a CPU so far */
	bool	is_blocked;	/* it waits for a disk or the kernel, as part of its work */
	bool	is_gone;
};

static __always_inline struct tool_state look_at_tool(void)
{
	/* TASK_NOLOAD is how it sleeps when another recording holds it. */
	const __u32 halted = TASK_STOPPED | TASK_TRACED | TASK_FROZEN | TASK_NOLOAD;
	struct tool_state tool = { .is_blocked = true };

	for (int i = 0; i < NR_TOOL_TASKS; i++) {
		struct task_struct *task = (struct task_struct *)tool_tasks[i].address;
		__u32 state = BPF_CORE_READ(task, __state);

		if (BPF_CORE_READ(task, pid) != tool_tasks[i].pid ||
		    (BPF_CORE_READ(task, flags) & PF_EXITING))
			tool.is_gone = true;
		if (state == TASK_RUNNING || (state & halted) ||
		    BPF_CORE_READ_BITFIELD_PROBED(task, frozen))
			tool.is_blocked = false;
		tool.runtime += BPF_CORE_READ(task, se.sum_exec_runtime);
	}
	return tool;
}

#endif /* USTACK_TOOL_H */
