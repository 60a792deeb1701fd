// SPDX-License-Identifier: GPL-2.0
/*
 * The pages of files.
 *
 * Pages come straight from the page cache. read() would change the access time
 * and raise inotify events, and read_cache_folio() waits unkillably.
 */
#include <linux/magic.h>
#include <linux/pagemap.h>
#include <linux/shmem_fs.h>

#include "glue.h"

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

/* Fails with -ENOENT if no read of the page is done or under way, and -EIO if one failed. */
static const void *cached_page(struct address_space *mapping, pgoff_t index,
			       enum ustack_effort effort)
{
	struct folio *folio = filemap_get_folio(mapping, index);
	pgoff_t first, last;
	bool reading;

	if (IS_ERR(folio))
		return ERR_PTR(-ENOENT);

	if (!folio_test_uptodate(folio) && effort >= USTACK_EFFORT_WAIT)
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

	/* Drop what the read left, so that another can be tried. */
	if (!shmem_mapping(mapping))
		invalidate_mapping_pages(mapping, first, last);
	return ERR_PTR(-EIO);
}

static bool is_missing(const void *page)
{
	return page == ERR_PTR(-ENOENT) || page == ERR_PTR(-EIO);
}

/*
 * Whether the walk itself may start a read.
 *
 * Most filesystems may have to read their own metadata first, from a device that
 * can be a loop on FUSE. squashfs and erofs may do the whole read in the caller,
 * who cannot be killed meanwhile. virtiofs only queues a request to the host.
 */
static bool may_read_here(struct super_block *sb, bool wait)
{
	switch (sb->s_magic) {
	case SQUASHFS_MAGIC:
	case EROFS_SUPER_MAGIC_V1:
		return false;
	case FUSE_SUPER_MAGIC:
		return wait || !ustack_glue_has_daemon(sb);
	default:
		return wait;
	}
}

static const void *read_here(struct file *file, pgoff_t index, enum ustack_effort effort,
			     unsigned long *pages_read)
{
	const void *page;

	*pages_read += ustack_glue_read_ahead(file, index, effort >= USTACK_EFFORT_WAIT ?
					      USTACK_SHORT_READ : USTACK_LONG_READ);
	page = cached_page(file->f_mapping, index, effort);
	if (!is_missing(page))
		return page;

	/* Readahead is free to stop short. */
	*pages_read += ustack_glue_read_ahead(file, index, 1);
	return cached_page(file->f_mapping, index, effort);
}

const void *ustack_glue_file_page(struct file *file, unsigned long index,
				  enum ustack_effort effort, unsigned long *pages_read)
{
	struct address_space *mapping = file->f_mapping;
	struct super_block *sb = mapping->host->i_sb;
	bool wait = effort >= USTACK_EFFORT_WAIT;
	const void *page = cached_page(mapping, index, effort);

	if (!is_missing(page))
		return page;
	if (shmem_mapping(mapping))
		return shmem_page(mapping->host, index, effort);
	if (effort == USTACK_EFFORT_RESIDENT || (!wait && ustack_glue_has_daemon(sb)))
		return ERR_PTR(-EAGAIN);
	/* What a storage manager has not filled in would be cached as zeros. */
	if (FMODE_FSNOTIFY_HSM(file->f_mode))
		return ERR_PTR(-EFAULT);

	page = may_read_here(sb, wait) ? read_here(file, index, effort, pages_read) :
					 ERR_PTR(-ENOENT);
	if (page != ERR_PTR(-ENOENT))
		return page;
	if (index >= DIV_ROUND_UP(i_size_read(mapping->host), PAGE_SIZE))
		return ERR_PTR(-EFAULT);
	/*
	 * Readahead reports nothing. FUSE's leaves no page behind if it could not
	 * allocate one, or if reclaim has taken the page already.
	 */
	if (sb->s_magic == FUSE_SUPER_MAGIC)
		return ERR_PTR(-ENOMEM);
	return ERR_PTR(ustack_glue_read_in_background(file, index, wait));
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
