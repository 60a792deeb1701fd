/* SPDX-License-Identifier: GPL-2.0 OR MIT */
#ifndef USTACK_TOOL_H
#define USTACK_TOOL_H

/* The tool's own processes: telling them from others, and seeing whether they get to run. */
#include "records.h"

struct task_struct *bpf_task_from_vpid(__s32 pid) __ksym;
void bpf_task_release(struct task_struct *task) __ksym;

/* The thread that reads the ring, and the guard process of the uprobes or that thread again. */
#define NR_TOOL_TASKS	2

struct tool_task {
	__u64	address;	/* holds no reference, so it is valid only while pid matches */
	__u64	pid;
};

struct tool_task tool_tasks[NR_TOOL_TASKS];
/* The first bytes of the tool's thread name. */
__u64 tool_name;

static __always_inline __u64 name_of(struct task_struct *task)
{
	return *(__u64 *)task->comm;
}

/* The thread that reads the ring runs this once, with the ID of the guard or its own. */
SEC("syscall")
int meet_tool(__u32 *guard_pid)
{
	struct task_struct *reader = bpf_get_current_task_btf();
	struct task_struct *guard = bpf_task_from_vpid(*guard_pid);

	if (!guard)
		return 1;
	tool_tasks[0] = (struct tool_task){ (__u64)reader, reader->tgid };
	tool_tasks[1] = (struct tool_task){ (__u64)guard, guard->tgid };
	tool_name = name_of(reader);
	bpf_task_release(guard);
	return 0;
}

static __always_inline bool is_tool(struct task_struct *task)
{
	return task->tgid == tool_tasks[0].pid || task->tgid == tool_tasks[1].pid;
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
		struct task_struct *task = bpf_core_cast((void *)tool_tasks[i].address,
							 struct task_struct);
		__u32 state = task->__state;

		if (task->pid != tool_tasks[i].pid || (task->flags & PF_EXITING))
			tool.is_gone = true;
		if (state == TASK_RUNNING || (state & halted) ||
		    BPF_CORE_READ_BITFIELD_PROBED(task, frozen))
			tool.is_blocked = false;
		tool.runtime += task->se.sum_exec_runtime;
	}
	return tool;
}

#endif /* USTACK_TOOL_H */
