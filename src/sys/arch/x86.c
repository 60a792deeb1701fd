// SPDX-License-Identifier: GPL-2.0
/*
 * What the glue must know of x86-64.
 */
#include <linux/compat.h>
#include <linux/sched/task_stack.h>
#include <linux/uaccess.h>
#include <asm/trapnr.h>
#include <asm/vdso.h>

#include "../glue.h"

/* Where the entry code for the syscall instruction calls into C from. */
static unsigned long syscall_entry __ro_after_init;

notrace struct pt_regs *ustack_glue_user_regs(struct task_struct *task)
{
	return task_pt_regs(task);
}

/* Entry code pushes the registers and makes a call, whose return address follows them. */
static notrace __no_sanitize_address unsigned long entry_point(void)
{
	return READ_ONCE_NOCHECK(((unsigned long *)task_pt_regs(current))[-1]);
}

/* Modules are loaded by a system call, so the current entry is the model. */
void ustack_glue_arch_init(void)
{
	if (!in_ia32_syscall())
		syscall_entry = entry_point();
}

bool notrace ustack_glue_entered_by_syscall(void)
{
	if (in_ia32_syscall())
		return true;
	if (cpu_feature_enabled(X86_FEATURE_FRED))
		return task_pt_regs(current)->fred_ss.type == EVENT_TYPE_OTHER;
	return entry_point() == syscall_entry;
}

bool ustack_glue_copy(void *to, const void *from, size_t len)
{
	return !copy_mc_to_kernel(to, from, len);
}

u64 ustack_glue_mm_id(struct mm_struct *mm)
{
	return mm->context.ctx_id;
}

const u8 *ustack_glue_vdso(struct mm_struct *mm, size_t *size)
{
	const struct vdso_image *image = mm->context.vdso_image;

	*size = image ? image->size : 0;
	return image ? image->data : NULL;
}
