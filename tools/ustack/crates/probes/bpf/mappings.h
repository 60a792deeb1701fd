/* SPDX-License-Identifier: GPL-2.0 OR MIT */
#ifndef USTACK_MAPPINGS_H
#define USTACK_MAPPINGS_H

/* Telling the tool what the followed tasks map. */
#include "identity.h"
#include "tasks.h"

#define MAX_COMPONENTS	48

/*
 * Writes the path within the filesystem, and returns its size. Unlike the path that the
 * process sees, it still leads to the file when the process and its mounts are gone.
 */
__noinline __u64 write_path(struct mapping_with_path *to __arg_nonnull,
			    struct dentry *dentry __any_pointer)
{
	__u64 used = unknown_zero;

	for_at_most(i, MAX_COMPONENTS) {
		struct dentry *parent = dentry->d_parent;
		long size;

		if (used >= MAX_PATH || (i && parent == dentry))
			break;
		size = bpf_probe_read_kernel_str(&to->path[used], MAX_NAME, dentry->d_name.name);
		if (size < 0)
			break;
		used += size;
		if (parent == dentry)
			break;
		dentry = parent;
	}
	return used;
}

/* Returns the size of the path. */
static __u64 describe_file(struct mapping_with_path *to, struct vm_area_struct *vma)
{
	struct file *file = BPF_CORE_READ(vma, vm_file);
	struct dentry *dentry = lasting_dentry(file);

	identify(&to->mapping.file, dentry);
	to->mapping.is_program =
		opened_dentry(file) == BPF_CORE_READ(vma, vm_mm, exe_file, f_path.dentry);
	return at_most(write_path(to, dentry), sizeof(to->path));
}

static long identify_vma(struct task_struct *task, struct vm_area_struct *vma,
			 struct identity *identity)
{
	identify(identity, lasting_dentry(BPF_CORE_READ(vma, vm_file)));
	return 0;
}

/* The tool maps a file that it has found, and asks here whether it is the one. */
SEC("syscall")
int identify_mapping(struct file_question *question)
{
	struct identity identity = {};
	long error;

	error = bpf_find_vma(bpf_get_current_task_btf(), question->address, identify_vma,
			     &identity, 0);
	__builtin_memcpy(&question->answer, &identity, sizeof(identity));
	return error;
}

/* Of executable mappings without a file, only the kernel's own have a name. */
static __u64 describe_memory(struct mapping_with_path *to, struct vm_area_struct *vma)
{
	struct vm_special_mapping *special = BPF_CORE_READ(vma, vm_private_data);
	long size = 0;

	to->mapping.file.address = 0;
	if (special)
		size = bpf_probe_read_kernel_str(to->path, MAX_NAME, BPF_CORE_READ(special, name));
	return size < 0 ? 0 : size;
}

/* A brief process is gone before the tool looks at its files, but its container seldom is. */
static __u32 find_elder(struct task_struct *task)
{
	struct vfsmount *mount = task->fs->root.mnt;
	struct dentry *root = task->fs->root.dentry;

	for_at_most(i, MAX_ANCESTORS) {
		struct task_struct *parent = task->real_parent;

		if (!parent->pid || parent->fs->root.mnt != mount || parent->fs->root.dentry != root)
			break;
		task = parent;
	}
	return visible_pid(task);
}

/* The inodes of files that the tool holds already. See the command's record/kept.rs. */
__u64 kept[NR_KEPT] SEC(".data.kept");

static __always_inline bool is_kept(__u64 inode)
{
	__u64 slot = inode % NR_KEPT;

	/* The verifier does not know the range of a remainder. */
	barrier_var(slot);
	return slot < NR_KEPT && kept[slot] == inode;
}

/* No other tracer has this probe's event, so 0 hides nothing, and spares the kernel's search. */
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
		return 0;
	if (!is_followed(task))
		return 0;

	draft = take_draft();
	if (!draft) {
		lose(&losses.notes);
		begin_epoch(process_key(task));
		return 0;
	}
	mapping = &draft->mapping.mapping;
	describe(&mapping->header, KIND_MAPPING, task);
	mapping->start = BPF_CORE_READ(vma, vm_start);
	mapping->end = BPF_CORE_READ(vma, vm_end);
	mapping->offset = BPF_CORE_READ(vma, vm_pgoff) * config.page_size;
	mapping->elder = find_elder(task);

	file = BPF_CORE_READ(vma, vm_file);
	size = sizeof(*mapping);
	size += file ? describe_file(&draft->mapping, vma) : describe_memory(&draft->mapping, vma);

	/* The sooner the tool opens a file, the likelier it is still there. */
	send_note(&mapping->header, size,
		  file && !is_kept(mapping->file.address) ? BPF_RB_FORCE_WAKEUP : wakeup(), task);
	put_element(draft);
	return 0;
}

#endif /* USTACK_MAPPINGS_H */
