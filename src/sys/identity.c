// SPDX-License-Identifier: GPL-2.0
/*
 * Tells one state of one file from all others, without holding the file.
 *
 * Inode numbers alone do not: images start from the same numbers and times,
 * btrfs numbers each subvolume by itself, and a server says what it likes. So
 * a file is cached only on the filesystems that are listed here.
 */
#include <linux/backing-dev.h>
#include <linux/blkdev.h>
#include <linux/exportfs.h>
#include <linux/hash.h>
#include <linux/magic.h>
#include <linux/unroll.h>

#include "glue.h"

/* Each walk calls it for each file, so it has no room for ftrace. */
u64 notrace ustack_glue_stamp(struct inode *inode)
{
	struct timespec64 ctime = inode_get_ctime(inode);

	if (inode_is_open_for_write(inode) || mapping_writably_mapped(inode->i_mapping))
		return 0;
	/* Odd, so that 1970 is not taken for "no stamp". */
	return ((u64)ctime.tv_sec * NSEC_PER_SEC + ctime.tv_nsec) * 2 + 1;
}

/* Whether a write that came now could leave the change time as it is. */
static bool changed_this_tick(struct inode *inode)
{
	struct timespec64 ctime = inode_get_ctime(inode), now;
	s64 tick, age;

	/* No tick is longer than a second, and the seconds alone are cheaper to read. */
	if ((u64)ktime_get_real_seconds() - ctime.tv_sec + 2 > 4)
		return false;

	tick = max_t(u64, inode->i_sb->s_time_gran, 2 * TICK_NSEC);
	ktime_get_coarse_real_ts64(&now);
	age = ((u64)now.tv_sec - ctime.tv_sec) * NSEC_PER_SEC + now.tv_nsec - ctime.tv_nsec;

	/*
	 * A fine-grained time can be far ahead of a coarse clock whose tick is late.
	 * Until that has caught up, writes are given the same time again.
	 */
	return age < tick;
}

/* One step of a digest. Two inputs that differ in one word never give the same. */
static __always_inline u64 mix(u64 sum, u64 word)
{
	return rol64((sum ^ word) * GOLDEN_RATIO_64, 32);
}

/* For filesystems whose encode_fh() neither sleeps nor locks. */
static __always_inline bool digest_handle(struct inode *inode, u64 *handle)
{
	const struct export_operations *ops = inode->i_sb->s_export_op;
	u32 words[MAX_HANDLE_SZ / sizeof(u32) + 1] __aligned(sizeof(u64)) __uninitialized;
	int len = MAX_HANDLE_SZ / sizeof(u32);
	int type;

	if (!ops || !ops->encode_fh)
		return false;
	type = ops->encode_fh(inode, words, &len, NULL);
	if (type < 0 || type == FILEID_INVALID || len >= ARRAY_SIZE(words))
		return false;
	words[len] = 0;
	for (int i = 0; i < len; i += 2)
		*handle = mix(*handle, *(u64 *)&words[i]);
	return true;
}

/* Whether @inode's number, its generation and @handle name one file of its filesystem. */
static __always_inline bool is_unique(struct inode *inode, u64 *handle)
{
	switch (inode->i_sb->s_magic) {
	/* A number that is used again comes with a new generation or change time. */
	case EXT4_SUPER_MAGIC:
	case XFS_SUPER_MAGIC:
	case F2FS_SUPER_MAGIC:
	case TMPFS_MAGIC:
	case RAMFS_MAGIC:
	/* No file is ever made or removed. */
	case EROFS_SUPER_MAGIC_V1:
	case SQUASHFS_MAGIC:
	case ISOFS_SUPER_MAGIC:
		return true;
	/* The handle adds the subvolume, or the name that the protocol has the server keep unique. */
	case BTRFS_SUPER_MAGIC:
	case FUSE_SUPER_MAGIC:
	case NFS_SUPER_MAGIC:
		return digest_handle(inode, handle);
	default:
		return false;
	}
}

/*
 * The inode that names @file's contents, or NULL.
 *
 * With inode_share, erofs maps a stand-in on an internal mount, whose number and
 * times are zero. The file that was opened in the image speaks for it.
 */
static struct inode *naming_inode(struct file *file)
{
	struct inode *inode = file_inode(file);
	struct dentry *opened;

	if (inode->i_sb->s_magic != EROFS_SUPER_MAGIC_V1 || !(inode->i_sb->s_flags & SB_NOUSER))
		return inode;
	if (!(file->f_mode & FMODE_BACKING))
		return NULL;

	opened = file_user_path(file)->dentry;
	if (opened->d_sb->s_magic == EROFS_SUPER_MAGIC_V1)
		return d_inode(opened);

	/* An overlay may have another file by now. The stand-in's file points to the right one. */
	inode = d_inode(d_real(opened, D_REAL_METADATA));
	return inode == file->private_data ? inode : NULL;
}

/* Fills in all but the stamp, and tells whether no other file can have the same. */
static __always_inline bool identify(struct file *file, struct ustack_identity *identity)
{
	struct inode *named = naming_inode(file);
	struct inode *inode = named ?: file_inode(file);
	struct super_block *sb = inode->i_sb;

	/* Field by field, since clearing the structure first takes a slow string instruction. */
	identity->stamp = 0;
	identity->size = i_size_read(inode);
	identity->ino = inode->i_ino;
	identity->mtime = (u64)inode_get_mtime_sec(inode) * NSEC_PER_SEC +
			  inode_get_mtime_nsec(inode);
	identity->generation = inode->i_generation;
	identity->dev = sb->s_dev;
	identity->bdi = sb->s_bdi->id;
	identity->diskseq = 0;
	identity->handle = 0;
	if (IS_ENABLED(CONFIG_BLOCK) && sb->s_bdev)
		identity->diskseq = sb->s_bdev->bd_disk->diskseq;
	export_uuid(identity->uuid, &sb->s_uuid);

	return named && is_unique(inode, &identity->handle);
}

u64 ustack_glue_identity(struct file *file, struct ustack_identity *identity, bool for_lookup)
{
	struct inode *inode = file_inode(file);
	u64 stamp = ustack_glue_stamp(inode);
	u64 sum = 0;

	/* Reading the clock waits for its update, which the caller may have interrupted. */
	if (identify(file, identity) && (for_lookup || !changed_this_tick(inode)))
		identity->stamp = stamp;

	/* Each new mapping needs this. The stamp comes first. */
	unrolled_count(9)
	for (size_t i = 1; i < sizeof(*identity) / sizeof(u64); i++)
		sum = mix(sum, ((u64 *)identity)[i]);
	return sum;
}
