/* SPDX-License-Identifier: GPL-2.0 OR MIT */
#ifndef USTACK_RUNTIMES_PROCESS_H
#define USTACK_RUNTIMES_PROCESS_H

/*
 * Whether a process has this runtime. The tool describes files, not processes, and a
 * process's mappings are searched for them at its first stack. So a process that
 * lives for a moment need not wait for the tool, unless its file is new.
 */
#include <identity.h>

#include "script.h"

struct bpf_iter_task_vma {
	__u64 opaque;
};

int bpf_iter_task_vma_new(struct bpf_iter_task_vma *it, struct task_struct *task,
			  __u64 address) __ksym;
struct vm_area_struct *bpf_iter_task_vma_next(struct bpf_iter_task_vma *it) __ksym;
void bpf_iter_task_vma_destroy(struct bpf_iter_task_vma *it) __ksym;

/*
 * A key has no change time, which moves when an upgrade unlinks the file. The tool
 * evicts, since only it knows which are in use: see described.rs.
 */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, 8192);
	__type(key, struct identity);
	__type(value, struct runtime_file);
} runtime_files SEC(".maps");

/* Kept with the main thread. Threads that fill it in at once write the same. */
struct process_runtime {
	__u64			stamp;	/* of the search that this is the result of */
	__u64			is_found;
	__u64			bias;
	struct runtime_file	file;
};

struct {
	__uint(type, BPF_MAP_TYPE_TASK_STORAGE);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__type(key, int);
	__type(value, struct process_runtime);
} process_runtimes SEC(".maps");

/* A runtime that was found stays until execve. Without one, any new code or file may be one. */
static __always_inline __u64 search_stamp(struct task_struct *task, __u32 files, bool found)
{
	__u64 stamp = mix(1, task->self_exec_id);

	return found ? stamp : mix(mix(stamp, files), task->mm->exec_vm);
}

static __always_inline bool is_current(struct process_runtime *process, struct task_struct *task,
				       __u32 files)
{
	return process->stamp == search_stamp(task, files, process->is_found);
}

/* Fills @process in if the struct vm_area_struct at @address is a runtime's code. */
__noinline int try_mapping(struct process_runtime *process __arg_nonnull, __u64 address)
{
	struct vm_area_struct *vma = (struct vm_area_struct *)address;
	struct file *file = BPF_CORE_READ(vma, vm_file);
	struct runtime_file *runtime;
	struct identity key = {};

	if (!file)
		return false;
	identify(&key, lasting_dentry(file));
	key.changed[0] = key.changed[1] = 0;
	runtime = bpf_map_lookup_elem(&runtime_files, &key);
	if (!runtime)
		return false;

	process->bias = BPF_CORE_READ(vma, vm_start) - runtime->code_start;
	process->file = *runtime;
	process->is_found = true;
	return true;
}

static __always_inline void search_mappings(struct process_runtime *process,
					    struct task_struct *task, __u32 files)
{
	__u64 stamp = search_stamp(task, files, false);
	__u64 stack = task->mm->start_stack;
	struct vm_area_struct *vma;

	process->is_found = false;
	bpf_for_each(task_vma, vma, task, 0) {
		if ((vma->vm_flags & VM_EXEC) && try_mapping(process, address_of(vma))) {
			process->stamp = search_stamp(task, files, true);
			break;
		}
		/* The iterator can fail without a word. A search that gets this far has not. */
		if (vma->vm_end > stack)
			process->stamp = stamp;
	}
}

/* What is known of the task's process, or NULL if its mappings could not be searched. */
static __always_inline struct process_runtime *find_runtime(struct task_struct *task, __u32 files)
{
	struct process_runtime *process;

	process = bpf_task_storage_get(&process_runtimes, task->group_leader, NULL,
				       BPF_LOCAL_STORAGE_GET_F_CREATE);
	if (!process || is_current(process, task, files))
		return process;
	search_mappings(process, task, files);
	return is_current(process, task, files) ? process : NULL;
}

#endif /* USTACK_RUNTIMES_PROCESS_H */
