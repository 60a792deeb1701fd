// SPDX-License-Identifier: GPL-2.0
/*
 * Address spaces: their mappings and their pages.
 */
#include <linux/jiffies.h>
#include <linux/magic.h>
#include <linux/mm.h>
#include <linux/shmem_fs.h>
#include <linux/uaccess.h>
#include <linux/userfaultfd_k.h>

#include "glue.h"

/* One fault starts a read and the next maps the page. Reclaim may undo a few. */
#define MAX_FAULTS	8

static u64 id_of(struct mm_struct *mm)
{
#ifdef CONFIG_ARM64
	/* The ASID and its generation. It may change, but is never another's. */
	return atomic64_read(&mm->context.id);
#else
	return mm->context.ctx_id;
#endif
}

static bool is_probed(struct mm_struct *mm)
{
#ifdef CONFIG_UPROBES
	return mm->uprobes_state.xol_area || mm_flags_test(MMF_HAS_UPROBES, mm);
#else
	return false;
#endif
}

void notrace ustack_glue_space(struct mm_struct *mm, struct ustack_space *space)
{
	if (!mmap_lock_speculate_try_begin(mm, &space->sequence))
		space->sequence = 1;
	space->id = id_of(mm);
	space->jiffies = jiffies;
	space->start_stack = mm->start_stack;
	space->probed = is_probed(mm);
}

static bool lock_mappings(struct mm_struct *mm, enum ustack_effort effort)
{
	return mmap_read_trylock(mm) ||
	       (effort == USTACK_EFFORT_LOCK && !mmap_read_lock_killable(mm));
}

enum ustack_hold ustack_glue_own_mmap_lock(void)
{
	struct rw_semaphore *lock;
	long count;

	if (!current->mm)
		return USTACK_HOLD_NONE;
	lock = &current->mm->mmap_lock;
	count = atomic_long_read(&lock->count);
	if (!(count & RWSEM_WRITER_LOCKED))
		return count == RWSEM_UNLOCKED_VALUE ? USTACK_HOLD_NONE : USTACK_HOLD_MAYBE_READ;
	/* The low bits of the owner are flags. */
	return ALIGN_DOWN(atomic_long_read(&lock->owner), sizeof(long)) == (long)current ?
	       USTACK_HOLD_WRITE : USTACK_HOLD_NONE;
}

static bool is_readable(struct vm_area_struct *vma)
{
	return (vma->vm_flags & (VM_READ | VM_IO | VM_PFNMAP)) == VM_READ;
}

static bool has_page_cache(struct file *file)
{
	struct address_space *mapping = file->f_mapping;
	struct inode *inode = file_inode(file);

	return S_ISREG(inode->i_mode) && !IS_DAX(inode) && mapping->host == inode &&
	       (mapping->a_ops->read_folio || shmem_mapping(mapping));
}

static enum ustack_code code_of(struct vm_area_struct *vma)
{
	const char *name = NULL;

	if (vma->vm_file)
		return has_page_cache(vma->vm_file) ? USTACK_CODE_FILE : USTACK_CODE_GENERATED;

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

/* Apart, so that the common case needs no stack protector. */
static noinline void describe_fileless(struct vm_area_struct *vma, struct ustack_area *area)
{
	area->inode = NULL;
	area->digest = 0;
	area->identity = (struct ustack_identity) {};
	if (area->code == USTACK_CODE_VDSO) {
		size_t size;

		area->image = ustack_glue_vdso(vma, &size);
		/* It never changes, and no file's stamp is even. */
		area->identity.stamp = 2;
		area->identity.size = size;
		area->identity.ino = (unsigned long)area->image;
	}
}

bool ustack_glue_describe(struct vm_area_struct *vma, struct ustack_area *area, bool for_lookup)
{
	if (!(vma->vm_flags & VM_EXEC))
		return false;

	area->start = vma->vm_start;
	area->end = vma->vm_end;
	area->offset = (u64)vma->vm_pgoff << PAGE_SHIFT;
	area->code = code_of(vma);
	area->file = NULL;
	area->image = NULL;

	if (area->code == USTACK_CODE_FILE) {
		area->inode = file_inode(vma->vm_file);
		area->digest = ustack_glue_identity(vma->vm_file, &area->identity, for_lookup);
		return true;
	}
	describe_fileless(vma, area);
	return true;
}

bool ustack_glue_peek_area(struct mm_struct *mm, unsigned long address, struct ustack_area *area)
{
	struct vm_area_struct *vma;
	bool found;

	if (!mmap_read_trylock(mm))
		return false;
	vma = vma_lookup(mm, address);
	found = vma && ustack_glue_describe(vma, area, true);
	mmap_read_unlock(mm);

	return found;
}

int ustack_glue_code_area(struct mm_struct *mm, unsigned long address,
			  enum ustack_effort effort, struct ustack_area *area)
{
	struct vm_area_struct *vma;
	int err = -EFAULT;

	if (!lock_mappings(mm, effort))
		return -EAGAIN;

	vma = vma_lookup(mm, address);
	if (vma && ustack_glue_describe(vma, area, false)) {
		if (area->code == USTACK_CODE_FILE)
			area->file = get_file(vma->vm_file);
		err = 0;
	}

	mmap_read_unlock(mm);
	return err;
}

struct ustack_span ustack_glue_span_of(struct vm_area_struct *vma, unsigned long address)
{
	unsigned long top = vma->vm_mm->start_stack;

	/* A load with the wrong memory tag could have the program killed. */
	if (vma->vm_flags & VM_MTE)
		return (struct ustack_span) {};

	/* A program's arguments are no frame, so the tight loop is kept out of them. */
	return (struct ustack_span) {
		.start	= vma->vm_start,
		.end	= address < top ? min(vma->vm_end, top) : vma->vm_end,
	};
}

struct ustack_span ustack_glue_plain_span(struct mm_struct *mm, unsigned long address)
{
	struct ustack_span span = {};
	struct vm_area_struct *vma;

	if (!mmap_read_trylock(mm))
		return span;

	vma = vma_lookup(mm, address);
	if (vma && is_readable(vma) && vma_is_anonymous(vma))
		span = ustack_glue_span_of(vma, address);

	mmap_read_unlock(mm);
	return span;
}

void notrace ustack_glue_faults_off(void)
{
	pagefault_disable();
}

void notrace ustack_glue_faults_on(void)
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

size_t notrace ustack_glue_copy(void *to, const void *from, size_t len)
{
	return copy_mc_to_kernel(to, from, len);
}

/*
 * Whether a read fault in @vma may go to a userfaultfd server, which can be the very
 * thread that is walked. Write protection is the one mode known to let reads pass.
 */
static bool has_fault_server(struct vm_area_struct *vma)
{
#ifdef CONFIG_USERFAULTFD
	return vma->vm_userfaultfd_ctx.ctx && (vma->vm_flags & __VM_UFFD_FLAGS) != VM_UFFD_WP;
#else
	return false;
#endif
}

static bool is_swap_backed(struct vm_area_struct *vma)
{
	return vma_is_anonymous(vma) || (vma->vm_file && shmem_mapping(vma->vm_file->f_mapping));
}

/* The effort that a fault in @vma takes, or -EFAULT if there must be none. */
static int fault_effort(struct vm_area_struct *vma)
{
	struct super_block *sb = vma->vm_file ? file_inode(vma->vm_file)->i_sb : NULL;

	if (has_fault_server(vma))
		return -EFAULT;
	/* A fault may read its page alone, and FUSE waits unkillably for that. */
	if (sb && ustack_glue_has_daemon(sb))
		return -EFAULT;
	/* The kernel cannot read secret memory, so a fault would allocate it for nothing. */
	if (sb && sb->s_magic == SECRETMEM_MAGIC)
		return -EFAULT;
	return is_swap_backed(vma) ? USTACK_EFFORT_SWAP : USTACK_EFFORT_WAIT;
}

/* The page that NUMA balancing has made inaccessible at @address. Interrupts are off. */
static struct page *find_hinted_page(struct mm_struct *mm, unsigned long address)
{
	pgd_t *pgd = pgd_offset(mm, address);
	p4d_t *p4d;
	pud_t pud;
	pmd_t pmd;
	pte_t pte;

	if (!pgd_present(pgdp_get(pgd)))
		return NULL;
	p4d = p4d_offset(pgd, address);
	if (!p4d_present(p4dp_get(p4d)))
		return NULL;
	pud = pudp_get(pud_offset(p4d, address));
	if (!pud_present(pud) || pud_leaf(pud))
		return NULL;
	pmd = pmdp_get_lockless(pmd_offset(&pud, address));
	if (!pmd_present(pmd))
		return NULL;
	if (pmd_leaf(pmd))
		return pmd_protnone(pmd) ? pmd_page(pmd) + pte_index(address) : NULL;
	pte = ptep_get_lockless(pte_offset_kernel(&pmd, address));
	return pte_protnone(pte) && !pte_special(pte) ? pte_page(pte) : NULL;
}

/*
 * Takes such a page of the current task without sleeping, which GUP cannot: its
 * fast path refuses the page, and its slow path may reschedule. As in the fast path,
 * page tables stay while interrupts are off, and a second look confirms the page.
 */
static struct page *get_hinted_page(struct vm_area_struct *vma, unsigned long address)
{
	struct folio *folio;
	struct page *page;

	/* A userfaultfd server marks the pages that it guards in the same way. */
	if (vma->vm_mm != current->mm || !is_swap_backed(vma) || has_fault_server(vma))
		return NULL;

	scoped_guard(irqsave) {
		page = find_hinted_page(vma->vm_mm, address);
		if (!page)
			return NULL;
		folio = page_folio(page);
		if (!folio_try_get(folio))
			return NULL;
		if (page_folio(page) == folio && find_hinted_page(vma->vm_mm, address) == page)
			return page;
	}
	folio_put(folio);
	return NULL;
}

/* The page at @address if it is mapped in, or NULL. */
static struct page *get_present_page(struct vm_area_struct *vma, unsigned long address,
				     enum ustack_effort effort)
{
	struct page *page;

	if (effort == USTACK_EFFORT_RESIDENT)
		return get_hinted_page(vma, address);
	if (get_user_pages_remote(vma->vm_mm, address, 1, FOLL_NOFAULT, &page, NULL) != 1)
		return NULL;
	return page;
}

/*
 * Gives the page, an error, or NULL after a fault. The fault is not left to GUP,
 * which would repeat it after dropping the lock, whatever the mapping had become.
 */
static struct page *try_user_page(struct mm_struct *mm, unsigned long address,
				  enum ustack_effort effort, unsigned int fault_flags)
{
	struct page *page = ERR_PTR(-EFAULT);
	struct vm_area_struct *vma;
	vm_fault_t fault;
	int needed;

	if (!lock_mappings(mm, effort))
		return ERR_PTR(-EAGAIN);

	vma = vma_lookup(mm, address);
	if (!vma || !is_readable(vma))
		goto unlock;
	page = get_present_page(vma, address, effort);
	if (page)
		goto unlock;

	needed = fault_effort(vma);
	if (effort == USTACK_EFFORT_RESIDENT || (int)effort < needed ||
	    fatal_signal_pending(current)) {
		page = ERR_PTR(-EAGAIN);
	} else if (needed < 0 || !fault_flags) {
		page = ERR_PTR(-EFAULT);
	} else {
		fault = handle_mm_fault(vma, address, fault_flags, NULL);
		if (fault & VM_FAULT_ERROR)
			page = ERR_PTR(fault & VM_FAULT_OOM ? -ENOMEM : -EFAULT);
		if (fault & (VM_FAULT_RETRY | VM_FAULT_COMPLETED))
			return page;
	}
unlock:
	mmap_read_unlock(mm);
	return page;
}

/* Unlike a plain access, this grows no stack and touches no device. */
const void *ustack_glue_user_page(struct mm_struct *mm, unsigned long address,
				  enum ustack_effort effort)
{
	unsigned int flags = FAULT_FLAG_REMOTE | FAULT_FLAG_ALLOW_RETRY | FAULT_FLAG_KILLABLE;
	struct page *page = NULL;

	for (int faults = 0; !page && faults < MAX_FAULTS; faults++) {
		page = try_user_page(mm, address, effort, flags);
		flags |= FAULT_FLAG_TRIED;
	}
	/* A page that no fault makes available is one that GUP withholds. */
	if (!page)
		page = try_user_page(mm, address, effort, 0);
	return IS_ERR(page) ? ERR_CAST(page) : page_address(page);
}
