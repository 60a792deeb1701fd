// SPDX-License-Identifier: GPL-2.0
/*
 * Address spaces: their mappings and their pages.
 */
#include <linux/jiffies.h>
#include <linux/mm.h>
#include <linux/shmem_fs.h>
#include <linux/uaccess.h>

#include "glue.h"

static bool is_probed(struct mm_struct *mm)
{
#ifdef CONFIG_UPROBES
	return mm->uprobes_state.xol_area || mm_flags_test(MMF_HAS_UPROBES, mm);
#else
	return false;
#endif
}

void ustack_glue_space(struct mm_struct *mm, struct ustack_space *space)
{
	if (!mmap_lock_speculate_try_begin(mm, &space->sequence))
		space->sequence = 1;
	space->id = ustack_glue_mm_id(mm);
	space->jiffies = jiffies;
	space->start_stack = mm->start_stack;
	space->probed = is_probed(mm);
}

static bool lock_mappings(struct mm_struct *mm, enum ustack_effort effort)
{
	return mmap_read_trylock(mm) ||
	       (effort == USTACK_EFFORT_WAIT && !mmap_read_lock_killable(mm));
}

static bool is_readable(struct vm_area_struct *vma)
{
	return (vma->vm_flags & (VM_READ | VM_IO | VM_PFNMAP)) == VM_READ;
}

static enum ustack_code code_of(struct vm_area_struct *vma)
{
	const char *name = NULL;

	if (vma->vm_file)
		return ustack_glue_has_page_cache(vma->vm_file) ? USTACK_CODE_FILE :
								  USTACK_CODE_GENERATED;

	/* The kernel's own mappings. A process cannot choose these names. */
	if (vma->vm_ops && vma->vm_ops->name)
		name = vma->vm_ops->name(vma);
	if (!name)
		return USTACK_CODE_GENERATED;
	if (!strcmp(name, "[vdso]"))
		return USTACK_CODE_VDSO;
	if (!strcmp(name, "[uprobes]"))
		return USTACK_CODE_UPROBE_SLOTS;
	if (!strcmp(name, "[uprobes-trampoline]"))
		return USTACK_CODE_UPROBE_TRAMPOLINE;
	return USTACK_CODE_GENERATED;
}

bool ustack_glue_describe(struct vm_area_struct *vma, struct ustack_area *area)
{
	if (!(vma->vm_flags & VM_EXEC))
		return false;

	area->start = vma->vm_start;
	area->end = vma->vm_end;
	area->offset = (u64)vma->vm_pgoff << PAGE_SHIFT;
	area->code = code_of(vma);
	if (area->code == USTACK_CODE_FILE) {
		area->inode = file_inode(vma->vm_file);
		area->ino = area->inode->i_ino;
	}
	return true;
}

int ustack_glue_code_area(struct mm_struct *mm, unsigned long address,
			  enum ustack_effort effort, struct ustack_area *area)
{
	struct vm_area_struct *vma;
	int err = -EFAULT;

	if (!lock_mappings(mm, effort))
		return -EAGAIN;

	vma = vma_lookup(mm, address);
	if (vma && ustack_glue_describe(vma, area)) {
		if (area->code == USTACK_CODE_FILE)
			area->file = get_file(vma->vm_file);
		else if (area->code == USTACK_CODE_VDSO)
			area->image = ustack_glue_vdso(mm, &area->image_size);
		err = 0;
	}

	mmap_read_unlock(mm);
	return err;
}

struct ustack_span ustack_glue_plain_span(struct mm_struct *mm, unsigned long address)
{
	struct ustack_span span = {};
	struct vm_area_struct *vma;

	if (!mmap_read_trylock(mm))
		return span;

	vma = vma_lookup(mm, address);
	if (vma && is_readable(vma) && vma_is_anonymous(vma)) {
		span.start = vma->vm_start;
		span.end = vma->vm_end;
		/* A program's arguments are no frame, so the tight loop is kept out of them. */
		if (address < mm->start_stack)
			span.end = min(span.end, mm->start_stack);
	}

	mmap_read_unlock(mm);
	return span;
}

void ustack_glue_faults_off(void)
{
	pagefault_disable();
}

void ustack_glue_faults_on(void)
{
	pagefault_enable();
}

const void *ustack_glue_mapped_page(unsigned long address)
{
	struct page *page;

	if (get_user_pages_fast_only(address, 1, 0, &page) != 1)
		return NULL;
	return page_address(page);
}

void ustack_glue_put_page(const void *page)
{
	put_page(virt_to_page(page));
}

/* The effort that a fault in @vma takes, or -EFAULT if there must be none. */
static int fault_effort(struct vm_area_struct *vma)
{
	/* The server of a userfaultfd range may be the very thread that is walked. */
	if (vma->vm_flags & (VM_UFFD_MISSING | VM_UFFD_MINOR))
		return -EFAULT;
	/* A fault may read its page alone, and FUSE waits unkillably for that. */
	if (vma->vm_file && ustack_glue_has_daemon(file_inode(vma->vm_file)->i_sb))
		return -EFAULT;
	if (vma_is_anonymous(vma) || (vma->vm_file && shmem_mapping(vma->vm_file->f_mapping)))
		return USTACK_EFFORT_SWAP;
	return USTACK_EFFORT_WAIT;
}

/* Unlike a plain access, this grows no stack and touches no device. */
const void *ustack_glue_user_page(struct mm_struct *mm, unsigned long address,
				  enum ustack_effort effort)
{
	struct vm_area_struct *vma;
	long err = -EFAULT;
	struct page *page;
	int locked = 1;

	if (!lock_mappings(mm, effort))
		return ERR_PTR(-EAGAIN);

	vma = vma_lookup(mm, address);
	if (vma && is_readable(vma)) {
		int needed = fault_effort(vma);
		bool fault = needed >= 0 && effort >= needed;

		/* Even without a fault, this may sleep. */
		if (effort > USTACK_EFFORT_RESIDENT)
			err = get_user_pages_remote(mm, address, 1, fault ? 0 : FOLL_NOFAULT,
						    &page, &locked);
		if (err != 1 && (err == -EINTR || (!fault && needed >= 0)))
			err = -EAGAIN;
	}

	if (locked)
		mmap_read_unlock(mm);
	if (err == 1)
		return page_address(page);
	return ERR_PTR(err == -EAGAIN || err == -ENOMEM ? err : -EFAULT);
}
