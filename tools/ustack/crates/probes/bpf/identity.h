/* SPDX-License-Identifier: GPL-2.0 OR MIT */
#ifndef USTACK_IDENTITY_H
#define USTACK_IDENTITY_H

/* Which file a mapping is of. */
#include "ring.h"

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

#endif /* USTACK_IDENTITY_H */
