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

/* Takes any number for a pointer. Its fields are then plain loads, and one that faults gives 0. */
#define __any_pointer	__attribute__((btf_decl_tag("arg:untrusted")))

__noinline int identify(struct identity *identity __arg_nonnull, struct dentry *dentry __any_pointer)
{
	struct inode *inode = dentry->d_inode;
	struct super_block *sb = inode->i_sb;

	identity->address = (__u64)inode;
	identity->number = inode->i_ino;
	identity->size = inode->i_size;
	identity->modified[0] = inode->i_mtime_sec;
	identity->modified[1] = inode->i_mtime_nsec;
	identity->changed[0] = inode->i_ctime_sec;
	identity->changed[1] = inode->i_ctime_nsec & ~I_CTIME_QUERIED;
	identity->disk_sequence = sb->s_bdev->bd_disk->diskseq;
	identity->backing_device = sb->s_bdi->id;
	identity->device = sb->s_dev;
	identity->generation = inode->i_generation;
	return 0;
}

#endif /* USTACK_IDENTITY_H */
