// SPDX-License-Identifier: GPL-2.0
/*
 * Files: who they are, and their pages.
 *
 * Pages come straight from the page cache. read() would change the access time
 * and raise inotify events, and read_cache_folio() waits unkillably.
 */
#include <linux/backing-dev.h>
#include <linux/blkdev.h>
#include <linux/magic.h>
#include <linux/pagemap.h>
#include <linux/shmem_fs.h>

#include "glue.h"

/* A walk that cannot wait reads far, so that few such walks are cut short. */
#define WAITING_READ_PAGES	16UL
#define BACKGROUND_READ_PAGES	256UL

u64 ustack_glue_stamp(struct inode *inode)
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
	u64 tick = max_t(u64, inode->i_sb->s_time_gran, 2 * TICK_NSEC);
	struct timespec64 ctime = inode_get_ctime(inode), now;
	s64 age;

	ktime_get_coarse_real_ts64(&now);
	age = ((u64)now.tv_sec - ctime.tv_sec) * NSEC_PER_SEC + now.tv_nsec - ctime.tv_nsec;

	return age + tick < 2 * tick;
}

void ustack_glue_identity(struct file *file, struct ustack_identity *identity)
{
	struct inode *inode = file_inode(file);
	struct super_block *sb = inode->i_sb;
	u64 stamp = ustack_glue_stamp(inode);

	*identity = (struct ustack_identity) {
		.ino		= inode->i_ino,
		.stamp		= changed_this_tick(inode) ? 0 : stamp,
		.size		= i_size_read(inode),
		.mtime		= (u64)inode_get_mtime_sec(inode) * NSEC_PER_SEC +
				  inode_get_mtime_nsec(inode),
		.generation	= inode->i_generation,
		.dev		= sb->s_dev,
		.bdi		= sb->s_bdi->id,
	};
	if (IS_ENABLED(CONFIG_BLOCK) && sb->s_bdev)
		identity->diskseq = sb->s_bdev->bd_disk->diskseq;
	export_uuid(identity->uuid, &sb->s_uuid);
}

bool ustack_glue_has_page_cache(struct file *file)
{
	struct address_space *mapping = file->f_mapping;
	struct inode *inode = file_inode(file);

	return S_ISREG(inode->i_mode) && !IS_DAX(inode) && mapping->host == inode &&
	       (shmem_mapping(mapping) || mapping->a_ops->read_folio);
}

/* Takes over a reference to @folio. */
static const void *address_in(struct folio *folio, pgoff_t index)
{
	struct page *page = folio_file_page(folio, index);

	/* A page can stay in the cache after a memory error, unmapped from the kernel. */
	if (PageHWPoison(page)) {
		folio_put(folio);
		return ERR_PTR(-EHWPOISON);
	}
	return page_address(page);
}

static const void *shmem_page(struct inode *inode, pgoff_t index, enum ustack_effort effort)
{
	struct folio *folio;
	int err;

	if (effort < USTACK_EFFORT_SWAP)
		return ERR_PTR(-EAGAIN);

	err = shmem_get_folio(inode, index, 0, &folio, SGP_READ);
	if (err)
		return ERR_PTR(err == -ENOMEM ? err : -EFAULT);
	if (!folio) {
		/* A hole, which stays one. */
		get_page(ZERO_PAGE(0));
		return page_address(ZERO_PAGE(0));
	}
	folio_unlock(folio);
	return address_in(folio, index);
}

/* A FUSE daemon can make even the start of a read last for ever. */
bool ustack_glue_has_daemon(struct super_block *sb)
{
	return sb->s_magic == FUSE_SUPER_MAGIC && strcmp(sb->s_type->name, "virtiofs");
}

/* Starts to read the aligned run of @pages around @index. */
static unsigned long start_read(struct file *file, pgoff_t index, unsigned long pages)
{
	/* The file's own readahead state is the program's, and stays as it is. */
	struct file_ra_state state = { .ra_pages = pages, .prev_pos = -1 };
	DEFINE_READAHEAD(control, file, &state, file->f_mapping, round_down(index, pages));
	unsigned long before = READ_ONCE(file->f_mapping->nrpages);

	page_cache_sync_ra(&control, pages);
	return clamp_t(long, READ_ONCE(file->f_mapping->nrpages) - before, 0, pages);
}

/* Fails with -ENOENT if no read of the page is done or under way. */
static const void *cached_page(struct address_space *mapping, pgoff_t index,
			       enum ustack_effort effort)
{
	struct folio *folio = filemap_get_folio(mapping, index);
	pgoff_t first, last;
	bool reading;

	if (IS_ERR(folio))
		return ERR_PTR(-ENOENT);

	if (!folio_test_uptodate(folio) && effort == USTACK_EFFORT_WAIT)
		folio_wait_locked_killable(folio);
	reading = folio_test_locked(folio);
	/* A read marks the folio up to date before it unlocks it. */
	smp_rmb();
	if (folio_test_uptodate(folio))
		return address_in(folio, index);

	first = folio->index;
	last = folio_next_index(folio) - 1;
	folio_put(folio);
	if (reading || effort == USTACK_EFFORT_RESIDENT)
		return ERR_PTR(-EAGAIN);

	/* A read failed. Drop what it left, so that another can be tried. */
	if (!shmem_mapping(mapping))
		invalidate_mapping_pages(mapping, first, last);
	return ERR_PTR(-ENOENT);
}

const void *ustack_glue_file_page(struct file *file, unsigned long index,
				  enum ustack_effort effort, unsigned long *pages_read)
{
	struct address_space *mapping = file->f_mapping;
	bool wait = effort == USTACK_EFFORT_WAIT;
	const void *page = cached_page(mapping, index, effort);

	if (page != ERR_PTR(-ENOENT))
		return page;
	if (shmem_mapping(mapping))
		return shmem_page(mapping->host, index, effort);
	if (effort == USTACK_EFFORT_RESIDENT ||
	    (!wait && ustack_glue_has_daemon(mapping->host->i_sb)))
		return ERR_PTR(-EAGAIN);
	/* What a storage manager has not filled in would be cached as zeros. */
	if (FMODE_FSNOTIFY_HSM(file->f_mode))
		return ERR_PTR(-EFAULT);

	*pages_read += start_read(file, index, wait ? WAITING_READ_PAGES : BACKGROUND_READ_PAGES);
	page = cached_page(mapping, index, effort);
	if (page != ERR_PTR(-ENOENT))
		return page;

	/* Readahead is free to stop short. */
	*pages_read += start_read(file, index, 1);
	page = cached_page(mapping, index, effort);
	return page == ERR_PTR(-ENOENT) ? ERR_PTR(-EFAULT) : page;
}

/* Other files of /proc hold an address space too, but ask less of who opens them. */
struct mm_struct *ustack_glue_proc_mem(struct file *file)
{
	struct dentry *dentry = file->f_path.dentry;

	if (file_inode(file)->i_sb->s_magic != PROC_SUPER_MAGIC || !(file->f_mode & FMODE_READ) ||
	    !(file->f_op->fop_flags & FOP_UNSIGNED_OFFSET))
		return NULL;

	guard(spinlock)(&dentry->d_lock);
	return strcmp(dentry->d_name.name, "mem") ? NULL : file->private_data;
}
