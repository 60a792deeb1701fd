// SPDX-License-Identifier: GPL-2.0
/*
 * Files: their handles and their pages.
 *
 * Pages come straight from the page cache. read() would change the access time
 * and raise inotify events, and read_cache_folio() waits unkillably.
 */
#include <linux/exportfs.h>
#include <linux/magic.h>
#include <linux/pagemap.h>
#include <linux/shmem_fs.h>

#include "glue.h"

int notrace ustack_glue_file_handle(struct file *file, u64 *words)
{
	struct inode *inode = file_inode(file);
	const struct export_operations *ops = inode->i_sb->s_export_op;
	int len = 2 * USTACK_HANDLE_WORDS - 1;
	int type = ops && ops->encode_fh ? ops->encode_fh(inode, (u32 *)words, &len, NULL) : -1;

	static_assert(USTACK_HANDLE_WORDS * sizeof(u64) > MAX_HANDLE_SZ);
	if (type < 0 || type == FILEID_INVALID || (unsigned int)len >= 2 * USTACK_HANDLE_WORDS)
		return -EINVAL;
	((u32 *)words)[len] = 0;
	return (len + 1U) / 2;
}

/*
 * With inode_share, erofs maps a stand-in on an internal mount, whose number and
 * times are zero. The file that was opened in the image names its contents.
 */
struct inode *ustack_glue_opened_inode(struct file *file)
{
	struct inode *inode = file_inode(file);
	struct dentry *opened;

	if (!(inode->i_sb->s_flags & SB_NOUSER))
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

bool notrace ustack_glue_is_shmem(struct file *file)
{
	return shmem_mapping(file->f_mapping);
}

bool ustack_glue_has_storage_manager(struct file *file)
{
	return FMODE_FSNOTIFY_HSM(file->f_mode);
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

const void *ustack_glue_shmem_page(struct file *file, unsigned long index)
{
	struct folio *folio;
	int err = shmem_get_folio(file_inode(file), index, 0, &folio, SGP_READ);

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

const void *ustack_glue_cached_page(struct file *file, unsigned long index, bool may_sleep,
				    bool may_wait)
{
	struct address_space *mapping = file->f_mapping;
	struct folio *folio = filemap_get_folio(mapping, index);
	pgoff_t first, last;
	bool reading;

	if (IS_ERR(folio))
		return ERR_PTR(-ENOENT);

	if (!folio_test_uptodate(folio) && may_wait)
		folio_wait_locked_killable(folio);
	reading = folio_test_locked(folio);
	/* A read marks the folio up to date before it unlocks it. */
	smp_rmb();
	if (folio_test_uptodate(folio))
		return address_in(folio, index);

	first = folio->index;
	last = folio_next_index(folio) - 1;
	folio_put(folio);
	if (reading || !may_sleep)
		return ERR_PTR(-EAGAIN);

	/* Drop what the read left, so that another can be tried. */
	if (!shmem_mapping(mapping))
		invalidate_mapping_pages(mapping, first, last);
	return ERR_PTR(-EIO);
}

unsigned long ustack_glue_read_ahead(struct file *file, unsigned long index, unsigned long pages)
{
	/* The file's own readahead state is the program's, and stays as it is. */
	struct file_ra_state state = { .ra_pages = pages, .prev_pos = -1 };
	DEFINE_READAHEAD(control, file, &state, file->f_mapping, round_down(index, pages));
	unsigned long before = READ_ONCE(file->f_mapping->nrpages);

	page_cache_sync_ra(&control, pages);
	return clamp_t(long, READ_ONCE(file->f_mapping->nrpages) - before, 0, pages);
}

int ustack_glue_read_page(struct file *file, unsigned long index)
{
	struct address_space *mapping = file->f_mapping;
	struct folio *room, *folio;

	filemap_invalidate_lock_shared(mapping);
	/* Allocated as readahead does it, so that tracing never calls in the OOM killer. */
	room = __filemap_get_folio(mapping, index, FGP_CREAT | FGP_FOR_MMAP,
				   mapping_gfp_mask(mapping) | __GFP_NORETRY | __GFP_NOWARN);
	folio = IS_ERR(room) ? room : read_mapping_folio(mapping, index, file);
	filemap_invalidate_unlock_shared(mapping);
	if (!IS_ERR(room))
		folio_put(room);
	if (IS_ERR(folio))
		return PTR_ERR(folio) == -ENOMEM ? -ENOMEM : -EIO;
	folio_put(folio);
	return 0;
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
