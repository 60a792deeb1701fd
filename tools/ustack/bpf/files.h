/* SPDX-License-Identifier: GPL-2.0 OR MIT */
#ifndef USTACK_FILES_H
#define USTACK_FILES_H

/* Which file a mapping is of. */
#include "records.h"

#define MAX_COMPONENTS	48

/* What the process opened. Overlays and erofs map a backing file in its place. */
static struct dentry *opened_dentry(struct file *file)
{
	if (BPF_CORE_READ(file, f_mode) & FMODE_BACKING)
		return BPF_CORE_READ((struct backing_file *)file, user_path.dentry);
	return BPF_CORE_READ(file, f_path.dentry);
}

/*
 * What the tool should open. An overlay's backing file is the better choice,
 * since it outlasts the container. But that of erofs's inode_share is in no
 * folder, and has no number or times.
 */
static struct dentry *lasting_dentry(struct file *file)
{
	struct dentry *dentry = BPF_CORE_READ(file, f_path.dentry);

	return BPF_CORE_READ(dentry, d_parent) == dentry ? opened_dentry(file) : dentry;
}

static void identify(struct identity *identity, struct dentry *dentry)
{
	struct inode *inode = BPF_CORE_READ(dentry, d_inode);
	struct super_block *sb = BPF_CORE_READ(inode, i_sb);

	identity->address = (__u64)inode;
	identity->number = BPF_CORE_READ(inode, i_ino);
	identity->size = BPF_CORE_READ(inode, i_size);
	identity->modified[0] = BPF_CORE_READ(inode, i_mtime_sec);
	identity->modified[1] = BPF_CORE_READ(inode, i_mtime_nsec);
	identity->changed[0] = BPF_CORE_READ(inode, i_ctime_sec);
	identity->changed[1] = BPF_CORE_READ(inode, i_ctime_nsec) & ~I_CTIME_QUERIED;
	/* A read through a null pointer gives 0. */
	identity->disk_sequence = BPF_CORE_READ(sb, s_bdev, bd_disk, diskseq);
	identity->backing_device = BPF_CORE_READ(sb, s_bdi, id);
	identity->device = BPF_CORE_READ(sb, s_dev);
	identity->generation = BPF_CORE_READ(inode, i_generation);
}

/*
 * The path within the filesystem, and not the one that the process sees: the
 * former still leads to the file when the process and its mounts are gone.
 */
static __u64 describe_file(struct mapping *mapping, struct vm_area_struct *vma)
{
	struct file *file = BPF_CORE_READ(vma, vm_file);
	struct dentry *dentry = lasting_dentry(file);
	__u64 used = 0;

	identify(&mapping->file, dentry);
	mapping->is_program =
		opened_dentry(file) == BPF_CORE_READ(vma, vm_mm, exe_file, f_path.dentry);

	for (int i = 0; i < MAX_COMPONENTS && used < MAX_PATH; i++) {
		struct dentry *parent = BPF_CORE_READ(dentry, d_parent);
		long size;

		if (i && parent == dentry)
			break;
		size = bpf_probe_read_kernel_str(&mapping->path[used], MAX_NAME,
						 BPF_CORE_READ(dentry, d_name.name));
		if (size < 0)
			break;
		used += size;
		if (parent == dentry)
			break;
		dentry = parent;
	}
	return used;
}

static long identify_vma(struct task_struct *task, struct vm_area_struct *vma,
			 struct identity *identity)
{
	identify(identity, lasting_dentry(BPF_CORE_READ(vma, vm_file)));
	return 0;
}

/* The tool maps a file that it has found, and asks here whether it is the one. */
struct question {
	__u64		address;
	struct identity	answer;
};

SEC("syscall")
int identify_mapping(struct question *question)
{
	struct identity identity = {};
	long error;

	error = bpf_find_vma(bpf_get_current_task_btf(), question->address, identify_vma,
			     &identity, 0);
	__builtin_memcpy(&question->answer, &identity, sizeof(identity));
	return error;
}

#endif /* USTACK_FILES_H */
