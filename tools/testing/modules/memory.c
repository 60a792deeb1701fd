// SPDX-License-Identifier: GPL-2.0
/* Device memory, for a wild pointer to point at. */
#include <linux/mm.h>

#include "internal.h"

static u8 registers[PAGE_SIZE] __aligned(PAGE_SIZE);

static vm_fault_t touched(struct vm_fault *vmf)
{
	WARN_ONCE(1, "a fault in device memory\n");
	return VM_FAULT_SIGBUS;
}

static const struct vm_operations_struct operations = { .fault = touched };

int ut_mmap(struct file *file, struct vm_area_struct *vma)
{
	if (vma->vm_end - vma->vm_start != PAGE_SIZE || !(vma->vm_flags & VM_SHARED))
		return -EINVAL;

	vm_flags_set(vma, VM_IO | VM_PFNMAP | VM_DONTEXPAND | VM_DONTDUMP);
	vma->vm_ops = &operations;
	if (vma->vm_pgoff == UT_MAP_ABSENT)
		return 0;
	return remap_pfn_range(vma, vma->vm_start, vmalloc_to_pfn(registers), PAGE_SIZE,
			       vma->vm_page_prot);
}
