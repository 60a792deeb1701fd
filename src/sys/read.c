// SPDX-License-Identifier: GPL-2.0
/*
 * Brings pages of files into the page cache, in a worker where the walk must not.
 *
 * A worker can be stuck for as long as the storage is. So there is a fixed number
 * of reads, of which one filesystem gets only a few, and each holds the module:
 * rmmod then fails as busy, where waiting for the work would hang.
 */
#include <linux/file.h>
#include <linux/memcontrol.h>
#include <linux/module.h>
#include <linux/pagemap.h>
#include <linux/sched/mm.h>
#include <linux/wait.h>
#include <linux/workqueue.h>

#include "glue.h"

#define READS			64
#define READS_PER_FILESYSTEM	4
/* How long a failure is kept for the walk that comes back for the page. */
#define ERROR_LIFETIME		HZ

/**
 * struct background_read - one read, under way or last done in this slot
 * @work: does it
 * @file: a reference to the file
 * @memcg: a reference to the cgroup that pays for the pages, or NULL
 * @mapping: the file's pages; only compared
 * @sb: the file's filesystem; only compared
 * @index: the page that is wanted
 * @pages: the size of the aligned run that is read with it
 * @busy: whether it is under way
 * @error: why it failed, until a walk has been told
 * @ended: when, in jiffies
 */
struct background_read {
	struct work_struct		work;
	struct file			*file;
	struct mem_cgroup		*memcg;
	const struct address_space	*mapping;
	const struct super_block	*sb;
	pgoff_t				index;
	unsigned long			pages;
	bool				busy;
	int				error;
	unsigned long			ended;
};

static struct background_read reads[READS];
static DEFINE_SPINLOCK(reads_lock);
static DECLARE_WAIT_QUEUE_HEAD(read_ended);

#define for_each_read(read) \
	for (struct background_read *read = reads; read < reads + READS; read++)

unsigned long ustack_glue_read_ahead(struct file *file, unsigned long index, unsigned long pages)
{
	/* The file's own readahead state is the program's, and stays as it is. */
	struct file_ra_state state = { .ra_pages = pages, .prev_pos = -1 };
	DEFINE_READAHEAD(control, file, &state, file->f_mapping, round_down(index, pages));
	unsigned long before = READ_ONCE(file->f_mapping->nrpages);

	page_cache_sync_ra(&control, pages);
	return clamp_t(long, READ_ONCE(file->f_mapping->nrpages) - before, 0, pages);
}

/* Unlike readahead, this reads the page for certain or says why not. */
static int read_one_page(struct file *file, pgoff_t index)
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

static void do_read(struct work_struct *work)
{
	struct background_read *read = container_of(work, struct background_read, work);
	struct mem_cgroup *own_memcg = set_active_memcg(read->memcg);
	int error;

	ustack_glue_count(USTACK_COUNTER_PAGES_READ,
			  ustack_glue_read_ahead(read->file, read->index, read->pages));
	error = read_one_page(read->file, read->index);
	set_active_memcg(own_memcg);
	mem_cgroup_put(read->memcg);
	/* At once, since the reference keeps the mount busy. */
	__fput_sync(read->file);

	scoped_guard(spinlock, &reads_lock) {
		read->error = error;
		read->ended = jiffies;
		read->busy = false;
		/* ustack_glue_finish_reads() waits for the rest of this function. */
		module_put(THIS_MODULE);
	}
	wake_up_all(&read_ended);
}

static bool covers(const struct background_read *read, struct file *file, pgoff_t index)
{
	return read->busy && read->mapping == file->f_mapping &&
	       round_down(read->index, read->pages) == round_down(index, read->pages);
}

static bool has_failed(const struct background_read *read)
{
	return read->error && time_before(jiffies, read->ended + ERROR_LIFETIME);
}

static bool is_under_way(struct file *file, pgoff_t index)
{
	guard(spinlock)(&reads_lock);
	for_each_read(read)
		if (covers(read, file, index))
			return true;
	return false;
}

/* Gives 0 if a read is now under way, -EBUSY if there is no slot, or why the last one failed. */
static int submit(struct file *file, pgoff_t index, unsigned long pages)
{
	const struct super_block *sb = file_inode(file)->i_sb;
	struct background_read *idle = NULL;
	unsigned int same_filesystem = 0;

	guard(spinlock)(&reads_lock);
	for_each_read(read) {
		if (covers(read, file, index))
			return 0;
		if (read->busy) {
			same_filesystem += read->sb == sb;
		} else if (has_failed(read) && read->mapping == file->f_mapping &&
			   read->index == index) {
			return xchg(&read->error, 0);
		} else if (!idle || has_failed(idle)) {
			idle = read;
		}
	}
	if (!idle || same_filesystem >= READS_PER_FILESYSTEM)
		return -EBUSY;

	/* The walk holds the module. */
	__module_get(THIS_MODULE);
	if (!idle->work.func)
		INIT_WORK(&idle->work, do_read);
	idle->file = get_file(file);
	idle->memcg = get_mem_cgroup_from_mm(current->mm);
	idle->mapping = file->f_mapping;
	idle->sb = sb;
	idle->index = index;
	idle->pages = pages;
	idle->busy = true;
	queue_work(system_dfl_wq, &idle->work);
	return 0;
}

int ustack_glue_read_in_background(struct file *file, unsigned long index, bool wait)
{
	int err;

	if (!wait) {
		err = submit(file, index, USTACK_LONG_READ);
	} else {
		wait_event_killable(read_ended,
				    (err = submit(file, index, USTACK_SHORT_READ)) != -EBUSY);
		if (!err)
			wait_event_killable(read_ended, !is_under_way(file, index));
	}
	return err && err != -EBUSY ? err : -EAGAIN;
}

void ustack_glue_finish_reads(void)
{
	for_each_read(read)
		if (read->work.func)
			flush_work(&read->work);
}
