/* SPDX-License-Identifier: GPL-2.0 OR MIT */
#ifndef USTACK_TASKS_H
#define USTACK_TASKS_H

/* Which tasks are traced, and what they map. */
#include "files.h"
#include "tool.h"

#include <bpf/bpf_tracing.h>

#define MAX_ANCESTORS	64

/* Every traced task has one, unless the scope is a cgroup or the whole machine. */
struct thread {
	__u64	asleep_since;
	__u64	contending_since;
	__u64	lock;
	__u32	first_exec_id;
	bool	before_exec;	/* the tool's child, which is not yet the command */
	bool	is_chosen;	/* see config.threads_only */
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

static __always_inline struct thread *make_thread(struct task_struct *task)
{
	struct thread *thread;

	thread = bpf_task_storage_get(&threads, task, NULL, BPF_LOCAL_STORAGE_GET_F_CREATE);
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

	for (int i = 0; cgroup && i < MAX_ANCESTORS; i++) {
		if (cgroup->kn->id == config.target)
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
	for (int i = 0; task->pid && i < MAX_ANCESTORS; i++) {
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

static bool is_traced(struct task_struct *task)
{
	if (follows_family()) {
		struct thread *thread = find_thread(task);

		return thread && !is_before_exec(thread, task) &&
		       (!config.threads_only || thread->is_chosen);
	}
	if (!task->pid || is_tool(task))
		return false;
	return config.scope == SCOPE_ALL || is_in_cgroup(task);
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

	if (config.scope == SCOPE_COMMAND && is_tool(parent) && child->tgid != parent->tgid) {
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

/* Not sched_process_exit, which comes before the last stack does. */
SEC("tp_btf/sched_process_free")
int BPF_PROG(on_free, struct task_struct *task)
{
	struct header header = {
		.kind = task->pid == task->tgid ? KIND_PROCESS_GONE : KIND_THREAD_GONE,
		.thread = (__u64)task,
		.process = (__u64)task->signal,
	};

	if (!follows_family() || find_thread(task))
		send_note(&header, sizeof(header), wakeup(), task);
	return 0;
}

/* Of executable mappings without a file, only the kernel's own have a name. */
static __u64 describe_memory(struct mapping *mapping, struct vm_area_struct *vma)
{
	struct vm_special_mapping *special = BPF_CORE_READ(vma, vm_private_data);
	long size = 0;

	mapping->file.address = 0;
	if (special)
		size = bpf_probe_read_kernel_str(mapping->path, MAX_NAME,
						 BPF_CORE_READ(special, name));
	return size < 0 ? 0 : size;
}

/* A brief process is gone before the tool looks at its files, but its container seldom is. */
static __u32 find_elder(struct task_struct *task)
{
	struct vfsmount *mount = task->fs->root.mnt;
	struct dentry *root = task->fs->root.dentry;

	for (int i = 0; i < MAX_ANCESTORS; i++) {
		struct task_struct *parent = task->real_parent;

		if (!parent->pid || parent->fs->root.mnt != mount || parent->fs->root.dentry != root)
			break;
		task = parent;
	}
	return visible_pid(task);
}

/* The inodes of files that the tool holds already. See src/record/kept.rs. */
__u64 kept[NR_KEPT] SEC(".data.kept");

static __always_inline bool is_kept(__u64 inode)
{
	__u64 slot = inode % NR_KEPT;

	/* The verifier does not know the range of a remainder. */
	barrier_var(slot);
	return slot < NR_KEPT && kept[slot] == inode;
}

SEC("kprobe/perf_event_mmap")
int on_mapping(struct pt_regs *regs)
{
	struct vm_area_struct *vma = (struct vm_area_struct *)REGS_FIRST(regs);
	struct task_struct *task = bpf_get_current_task_btf();
	struct mapping *mapping;
	struct draft *draft;
	struct file *file;
	__u64 size;

	if (!(BPF_CORE_READ(vma, vm_flags) & VM_EXEC))
		return 1;
	if (!is_followed(task))
		return 1;

	draft = take_draft();
	if (!draft) {
		lose(&losses.notes);
		begin_epoch(process_key(task));
		return 1;
	}
	mapping = &draft->mapping;
	describe(&mapping->header, KIND_MAPPING, task);
	mapping->start = BPF_CORE_READ(vma, vm_start);
	mapping->end = BPF_CORE_READ(vma, vm_end);
	mapping->offset = BPF_CORE_READ(vma, vm_pgoff) * config.page_size;
	mapping->elder = find_elder(task);

	file = BPF_CORE_READ(vma, vm_file);
	size = offsetof(struct mapping, path);
	size += file ? describe_file(mapping, vma) : describe_memory(mapping, vma);

	/* The sooner the tool opens a file, the likelier it is still there. */
	send_note(&mapping->header, size,
		  file && !is_kept(mapping->file.address) ? BPF_RB_FORCE_WAKEUP : wakeup(), task);
	drop_draft(draft);
	return 1;
}

#endif /* USTACK_TASKS_H */
