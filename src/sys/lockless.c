// SPDX-License-Identifier: GPL-2.0
/*
 * Mappings, for a walk that can take no lock: it may have interrupted the holder.
 *
 * The tree of mappings can be searched under RCU even then, since a writer
 * publishes a node's replacement before it marks the node dead. But a mapping
 * and its file can be freed and used again at any moment. So the mapping is
 * copied and its file is pinned, and the copy counts only if the mapping is
 * found unchanged afterwards.
 *
 * Callers that copy a mapping have preemption off.
 */
#include <linux/file.h>
#include <linux/irq_work.h>
#include <linux/mm.h>
#include <linux/uaccess.h>

#include "glue.h"

#define MAX_PINS	4

/*
 * Dropping the last reference to a file takes locks. A pin that turns out to be
 * the last is left in @orphans for an interrupt, and stays counted in @pins.
 */
static DEFINE_PER_CPU(struct file *, orphans[MAX_PINS]);
static DEFINE_PER_CPU(unsigned int, pins);

static void put_orphans(struct irq_work *work)
{
	for (int i = 0; i < MAX_PINS; i++) {
		struct file *file = this_cpu_xchg(orphans[i], NULL);

		if (file) {
			fput(file);
			this_cpu_dec(pins);
		}
	}
}

static DEFINE_PER_CPU(struct irq_work, orphans_work) = IRQ_WORK_INIT_HARD(put_orphans);

static bool pin(struct file *file)
{
	if (this_cpu_inc_return(pins) <= MAX_PINS && file_ref_get(&file->f_ref))
		return true;
	this_cpu_dec(pins);
	return false;
}

void notrace ustack_glue_unpin(struct file *file)
{
	if (!file)
		return;
	if (atomic_long_add_unless(&file->f_ref.refcnt, -1, FILE_REF_ONEREF)) {
		this_cpu_dec(pins);
		return;
	}
	for (int i = 0; i < MAX_PINS; i++)
		if (!this_cpu_cmpxchg(orphans[i], NULL, file))
			break;
	irq_work_queue(this_cpu_ptr(&orphans_work));
}

void ustack_glue_finish_pins(void)
{
	int cpu;

	for_each_possible_cpu(cpu)
		irq_work_sync(per_cpu_ptr(&orphans_work, cpu));
}

/* Whether @vma is in the tree, at the place and with the fields that @copy has. */
static __always_inline bool is_unchanged(struct ma_state *place, struct vm_area_struct *vma,
					 const struct vm_area_struct *copy)
{
	mas_set(place, copy->vm_start);
	/* The copy is read before the tree, and the tree before the second look. */
	smp_rmb();
	/* A mapping that is being split or merged has other bounds than the tree says. */
	if (mas_walk(place) != vma || place->index != copy->vm_start ||
	    place->last != copy->vm_end - 1)
		return false;
	/* As above. */
	smp_rmb();

	return READ_ONCE(vma->vm_start) == copy->vm_start &&
	       READ_ONCE(vma->vm_pgoff) == copy->vm_pgoff &&
	       READ_ONCE(vma->vm_flags) == copy->vm_flags &&
	       READ_ONCE(vma->vm_file) == copy->vm_file &&
	       READ_ONCE(vma->vm_ops) == copy->vm_ops &&
	       READ_ONCE(vma->vm_private_data) == copy->vm_private_data;
}

/*
 * Copies the mapping that holds @address, if it has the flag @needed. If that is
 * VM_EXEC, its file is pinned. Fails with -EAGAIN while the mapping is changing.
 */
static __always_inline int copy_mapping(struct mm_struct *mm, unsigned long address,
					vm_flags_t needed, struct vm_area_struct *copy)
{
	MA_STATE(place, &mm->mm_mt, address, address);
	struct vm_area_struct *vma;
	struct file *file = NULL;
	unsigned int sequence;
	bool has_no_writer;

	guard(rcu)();
	has_no_writer = mmap_lock_speculate_try_begin(mm, &sequence);
	vma = mas_walk(&place);
	if (!vma)
		return -EFAULT;
	/* A writer may tear the copy, which is why it is checked below. */
	data_race(memcpy(copy, vma, sizeof(*copy)));
	/* From here on, nothing may be loaded from the mapping in place of the copy. */
	barrier();

	/* The pin writes to the file, so the copy is checked both before and after that. */
	while ((has_no_writer && !mmap_lock_speculate_retry(mm, sequence)) ||
	       (in_range(address, copy->vm_start, copy->vm_end - copy->vm_start) &&
		copy->vm_mm == mm && is_unchanged(&place, vma, copy))) {
		if (!(copy->vm_flags & needed))
			return -EFAULT;
		if (needed != VM_EXEC || file == copy->vm_file)
			return 0;
		if (!pin(copy->vm_file))
			break;
		file = copy->vm_file;
	}
	ustack_glue_unpin(file);
	return -EAGAIN;
}

int ustack_glue_lockless_area(struct mm_struct *mm, unsigned long address,
			      struct vm_area_struct *copy)
{
	return copy_mapping(mm, address, VM_EXEC, copy);
}

struct ustack_span ustack_glue_next_code(struct mm_struct *mm, unsigned long from)
{
	VMA_ITERATOR(place, mm, from);
	struct vm_area_struct *vma;
	int left = 64;

	guard(rcu)();
	for_each_vma(place, vma) {
		/* Under RCU a freed mapping is still some mapping, so a race only spoils a hint. */
		if (!--left || data_race(vma->vm_flags & VM_EXEC && !vma_is_anonymous(vma)))
			return (struct ustack_span) { place.mas.index, place.mas.last + 1 };
	}
	return (struct ustack_span) {};
}

bool ustack_glue_may_be_code(struct mm_struct *mm, unsigned long address)
{
	struct vm_area_struct *vma;

	guard(rcu)();
	vma = mtree_load(&mm->mm_mt, address);
	/* This too is only a hint. */
	return vma && data_race(vma->vm_flags & VM_EXEC);
}

struct ustack_span ustack_glue_lockless_span(struct mm_struct *mm, unsigned long address)
{
	struct vm_area_struct copy __uninitialized;

	if (copy_mapping(mm, address, VM_READ, &copy) ||
	    copy.vm_flags & (VM_IO | VM_PFNMAP | VM_MIXEDMAP))
		return (struct ustack_span) {};
	return ustack_glue_span_of(&copy, address);
}

bool ustack_glue_copy_nofault(void *to, unsigned long from, size_t len)
{
	return !copy_from_user_nofault(to, (const void __user *)from, len);
}
