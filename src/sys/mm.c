// SPDX-License-Identifier: GPL-2.0
/*
 * Address spaces: their mappings and their pages.
 */
#include <linux/jiffies.h>
#include <linux/memcontrol.h>
#include <linux/mm.h>
#include <linux/sched/mm.h>
#include <linux/uaccess.h>
#include <linux/userfaultfd_k.h>

#include "glue.h"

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
	space->probed = is_probed(mm);
}

notrace struct vm_area_struct *ustack_glue_lock_area(struct mm_struct *mm, unsigned long address,
						     bool may_wait)
{
	struct vm_area_struct *vma;

	if (!mmap_read_trylock(mm) && (!may_wait || mmap_read_lock_killable(mm)))
		return ERR_PTR(-EAGAIN);
	vma = vma_lookup(mm, address);
	if (!vma)
		mmap_read_unlock(mm);
	return vma ?: ERR_PTR(-EFAULT);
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
	if (vma && vma_is_anonymous(vma) &&
	    (vma->vm_flags & (VM_READ | VM_IO | VM_PFNMAP)) == VM_READ)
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
bool ustack_glue_has_fault_server(struct vm_area_struct *vma)
{
#ifdef CONFIG_USERFAULTFD
	return vma->vm_userfaultfd_ctx.ctx && (vma->vm_flags & __VM_UFFD_FLAGS) != VM_UFFD_WP;
#else
	return false;
#endif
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

const void *ustack_glue_present_page(struct vm_area_struct *vma, unsigned long address,
				     bool may_sleep)
{
	struct page *page;

	if (!may_sleep)
		page = vma->vm_mm == current->mm ? get_hinted_page(vma, address) : NULL;
	else if (get_user_pages_remote(vma->vm_mm, address, 1, FOLL_NOFAULT, &page, NULL) != 1)
		page = NULL;
	return page ? page_address(page) : NULL;
}

int ustack_glue_fault(struct vm_area_struct *vma, unsigned long address, bool is_retry)
{
	unsigned int flags = FAULT_FLAG_REMOTE | FAULT_FLAG_ALLOW_RETRY | FAULT_FLAG_KILLABLE;
	struct mm_struct *mm = vma->vm_mm;
	vm_fault_t fault;

	fault = handle_mm_fault(vma, address, flags | (is_retry ? FAULT_FLAG_TRIED : 0), NULL);
	if (!(fault & (VM_FAULT_RETRY | VM_FAULT_COMPLETED)))
		mmap_read_unlock(mm);
	if (fault & VM_FAULT_OOM)
		return -ENOMEM;
	return fault & VM_FAULT_ERROR ? -EFAULT : 0;
}

struct mem_cgroup *ustack_glue_get_cgroup(struct mm_struct *mm)
{
	return get_mem_cgroup_from_mm(mm ?: current->mm);
}

void ustack_glue_put_cgroup(struct mem_cgroup *cgroup)
{
	mem_cgroup_put(cgroup);
}

struct mem_cgroup *ustack_glue_charge_to(struct mem_cgroup *cgroup)
{
	return set_active_memcg(cgroup);
}
