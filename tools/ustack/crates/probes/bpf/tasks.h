/* SPDX-License-Identifier: GPL-2.0 OR MIT */
#ifndef USTACK_TASKS_H
#define USTACK_TASKS_H

/* Which tasks are traced. */
#include "records.h"

#include <bpf/bpf_tracing.h>

#define MAX_ANCESTORS	64

/* A sample with a deeper kernel stack does not wait for its user stack: see stacks/deferred.h. */
#define MAX_PARKED_FRAMES	24

struct parked_sample {
	struct sample	sample;
	__u64		kernel[MAX_PARKED_FRAMES];
};

/* For a command or processes, the tasks that have one are the followed ones. */
struct thread {
	__u32			first_exec_id;
	bool			before_exec;	/* the tool's child, which is not yet the command */
	bool			is_chosen;	/* see config.threads_only */
	__u64			native_stamp;	/* see stacks/runtimes.h */
	/* The rest is for stacks/deferred.h. */
	__u64			asked[2];	/* the latest cookies, newest first */
	__u64			delivered;	/* the cookie of the latest stack */
	__u32			asked_exec_id;	/* as it was when asked[0] was first asked for */
	__u32			parking;
	struct parked_sample	parked;
};

/* When the tool stopped recording, or 0. Waits are counted up to then. */
__u64 stopped_at;

/* The IDs that were asked for, each with TARGET_* flags. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__type(key, __u32);
	__type(value, __u32);
} targets SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_TASK_STORAGE);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__type(key, int);
	__type(value, struct thread);
} threads SEC(".maps");

static __always_inline struct thread *find_thread(struct task_struct *task)
{
	return bpf_task_storage_get(&threads, task, NULL, 0);
}

static __always_inline struct thread *try_make_thread(struct task_struct *task)
{
	return bpf_task_storage_get(&threads, task, NULL, BPF_LOCAL_STORAGE_GET_F_CREATE);
}

static __always_inline struct thread *make_thread(struct task_struct *task)
{
	struct thread *thread = try_make_thread(task);

	if (!thread)
		lose(&losses.notes);
	return thread;
}

static __always_inline bool follows_family(void)
{
	return config.scope == SCOPE_COMMAND || config.scope == SCOPE_PROCESS;
}

static bool is_in_cgroup(struct task_struct *task)
{
	struct cgroup *cgroup = task->cgroups->dfl_cgrp;

	for_at_most(i, MAX_ANCESTORS) {
		if (!cgroup)
			break;
		if (cgroup->kn->id == config.cgroup)
			return true;
		cgroup = cgroup->self.parent->cgroup;
	}
	return false;
}

static bool is_target(__u32 id, __u32 flag)
{
	__u32 *flags = bpf_map_lookup_elem(&targets, &id);

	return flags && (*flags & flag);
}

static bool descends_from_target(struct task_struct *task)
{
	for_at_most(i, MAX_ANCESTORS) {
		if (!task->pid)
			break;
		if (is_target(visible_pid(task), TARGET_PROCESS))
			return true;
		task = task->real_parent;
	}
	return false;
}

static __always_inline bool is_in_execve(struct task_struct *task)
{
	return BPF_CORE_READ_BITFIELD_PROBED(task, in_execve);
}

/* on_exec() notes the very moment, but the kernel may skip it. */
static __always_inline bool is_before_exec(struct thread *thread, struct task_struct *task)
{
	if (thread->before_exec && (__u32)task->self_exec_id != thread->first_exec_id &&
	    !is_in_execve(task))
		thread->before_exec = false;
	return thread->before_exec;
}

/* As is_traced(), for a caller that has the result of find_thread(). */
static __always_inline bool is_thread_traced(struct task_struct *task, struct thread *thread)
{
	if (follows_family())
		return thread && !is_before_exec(thread, task) &&
		       (!config.threads_only || thread->is_chosen);
	if (!task->pid || is_tool(task) || (thread && is_before_exec(thread, task)))
		return false;
	return config.scope == SCOPE_ALL || is_in_cgroup(task);
}

static bool is_traced(struct task_struct *task)
{
	return is_thread_traced(task, follows_family() ? find_thread(task) : NULL);
}

/* Whether what the task maps matters, as it does in a chosen thread's siblings too. */
static __always_inline bool is_followed(struct task_struct *task)
{
	return follows_family() ? !!find_thread(task) : is_traced(task);
}

/* Starts to follow a task that was there first, if it is among the targets. */
static __always_inline void adopt(struct task_struct *task)
{
	struct thread *thread;

	if (config.threads_only ? !is_target(visible_pid(task), TARGET_PROCESS) :
				  !descends_from_target(task))
		return;
	thread = make_thread(task);
	if (thread && is_target(visible_tid(task), TARGET_THREAD))
		thread->is_chosen = true;
}

/* Tells the tool of a process that has come into the cgroup, with mappings that it has not seen. */
static __always_inline void announce_arrival(struct task_struct *task)
{
	struct header header;

	begin_epoch(process_key(task));
	describe(&header, KIND_PROCESS, task);
	send_note(&header, sizeof(header), wakeup(), task);
}

/*
 * Runs in the parent. Not at sched_process_fork, where it could be preempted: the
 * kernel would skip it for other tasks on that CPU, and their children would be lost.
 */
SEC("tp_btf/sched_wakeup_new")
int BPF_PROG(on_fork, struct task_struct *child)
{
	struct task_struct *parent = bpf_get_current_task_btf();
	struct fork fork;

	if ((config.scope == SCOPE_COMMAND || config.scope == SCOPE_ALL) && is_tool(parent) &&
	    child->tgid != parent->tgid) {
		struct thread *thread = make_thread(child);

		if (thread) {
			thread->first_exec_id = child->self_exec_id;
			thread->before_exec = true;
		}
	} else if (config.threads_only) {
		if (child->tgid == parent->tgid && find_thread(parent))
			make_thread(child);
	} else if (is_traced(parent)) {
		if (follows_family())
			make_thread(child);
		if (child->tgid != parent->tgid) {
			describe(&fork.header, KIND_FORK, child);
			fork.parent = process_key(parent);
			fork.parent_epoch = *epoch_of(fork.parent);
			send_note(&fork.header, sizeof(fork), wakeup(), child);
		}
	} else if (config.scope == SCOPE_CGROUP && is_traced(child)) {
		announce_arrival(child);
	}
	return 0;
}

SEC("tp_btf/cgroup_attach_task")
int BPF_PROG(on_move, struct cgroup *cgroup, const char *path, struct task_struct *task)
{
	if (is_traced(task))
		announce_arrival(task);
	return 0;
}

SEC("tp_btf/sched_process_exec")
int BPF_PROG(on_exec, struct task_struct *task)
{
	struct thread *thread = find_thread(task);

	if (thread)
		thread->before_exec = false;
	return 0;
}

/* Lists the followed processes. Before the first period, it takes in the tasks that are there. */
SEC("iter/task")
int list_processes(struct bpf_iter__task *ctx)
{
	struct task_struct *task = ctx->task;
	struct header header;

	if (!task)
		return 0;
	if (!period.number && config.scope == SCOPE_PROCESS && !is_tool(task))
		adopt(task);
	if (task->pid == task->tgid && is_followed(task)) {
		describe(&header, KIND_PROCESS, task);
		print(ctx, &header, sizeof(header));
	}
	return 0;
}

#endif /* USTACK_TASKS_H */
