// SPDX-License-Identifier: GPL-2.0
/*
 * What the glue must know of x86-64.
 */
#include <linux/compat.h>
#include <linux/sched/task_stack.h>
#include <linux/sizes.h>
#include <asm/desc.h>
#include <asm/irq_regs.h>
#include <asm/nmi.h>
#include <asm/trapnr.h>
#include <asm/unwind.h>
#include <asm/vdso.h>

#include "../glue.h"

/* Where the entry code for the syscall instruction calls into C from. */
static unsigned long syscall_entry __ro_after_init;

/* The bounds of the entry code for breakpoints. If they cannot be found, they take in all code. */
static unsigned long breakpoint_start __ro_after_init;
static unsigned long breakpoint_end __ro_after_init = ULONG_MAX;

/* Entry code pushes the registers and makes a call, whose return address follows them. */
static notrace __no_sanitize_address unsigned long entry_point(void)
{
	return READ_ONCE_NOCHECK(((unsigned long *)task_pt_regs(current))[-1]);
}

/* Each vector has entry code of its own, which ends where that of another starts. */
static void find_breakpoint_entry(void)
{
	const gate_desc *gates;
	struct desc_ptr idt;

	store_idt(&idt);
	gates = (const gate_desc *)idt.address;
	breakpoint_start = gate_offset(&gates[X86_TRAP_BP]);
	for (int vector = 0; vector < IDT_ENTRIES; vector++) {
		unsigned long start = gate_offset(&gates[vector]);

		if (start > breakpoint_start)
			breakpoint_end = min(breakpoint_end, start);
	}
}

/* Modules are loaded by a system call, so the current entry is the model. */
void ustack_glue_arch_init(void)
{
	if (!in_ia32_syscall())
		syscall_entry = entry_point();
	/* FRED has no IDT, and under Xen it is the hypervisor's. */
	if (!cpu_feature_enabled(X86_FEATURE_FRED) && !cpu_feature_enabled(X86_FEATURE_XENPV))
		find_breakpoint_entry();
}

/* Optimised uprobes and uretprobes enter the kernel by a system call. */
bool notrace ustack_glue_may_have_entered_by_probe(void)
{
	if (ustack_glue_entered_by_syscall())
		return true;
	if (cpu_feature_enabled(X86_FEATURE_FRED))
		return task_pt_regs(current)->fred_ss.vector == X86_TRAP_BP;
	return entry_point() >= breakpoint_start && entry_point() < breakpoint_end;
}

bool notrace ustack_glue_entered_by_syscall(void)
{
	if (in_ia32_syscall())
		return true;
	if (cpu_feature_enabled(X86_FEATURE_FRED))
		return task_pt_regs(current)->fred_ss.type == EVENT_TYPE_OTHER;
	return entry_point() == syscall_entry;
}

/*
 * Interrupts are off on an exception stack, and other exceptions have their own.
 * What can land on a walk there is a page fault that it takes, or a probe.
 */
#define EXCEPTION_STACK_MARGIN	(640 << KASAN_STACK_ORDER)

/* The lowest addresses of this CPU's interrupt stack, and of the exception stack last used. */
static DEFINE_PER_CPU(unsigned long, irq_stack);
static DEFINE_PER_CPU(unsigned long, exception_stack);

/* The kernel does not export where its stacks are, but its unwinder finds that out. */
static noinline notrace void find_current_stack(void)
{
	struct unwind_state state;

	unwind_start(&state, current, NULL, (unsigned long *)current_stack_pointer);
	switch (state.stack_info.type) {
	case STACK_TYPE_IRQ:
		this_cpu_write(irq_stack, (unsigned long)state.stack_info.begin);
		break;
	case STACK_TYPE_EXCEPTION ... STACK_TYPE_EXCEPTION_LAST:
		this_cpu_write(exception_stack, (unsigned long)state.stack_info.begin);
		break;
	default:
		break;
	}
}

long notrace ustack_glue_spare_stack(void)
{
	unsigned long sp = current_stack_pointer;
	unsigned long left = sp - (unsigned long)task_stack_page(current);

	if (left < THREAD_SIZE)
		return left - USTACK_STACK_MARGIN;

	for (bool has_searched = false; ; has_searched = true) {
		left = sp - this_cpu_read(irq_stack);
		if (left < IRQ_STACK_SIZE)
			return left - USTACK_STACK_MARGIN;
		left = sp - this_cpu_read(exception_stack);
		if (left < EXCEPTION_STKSZ)
			return left - EXCEPTION_STACK_MARGIN;
		if (has_searched)
			return 0;
		find_current_stack();
	}
}

/* The registers of this CPU's last NMI if that came in the kernel, and what it interrupted. */
static DEFINE_PER_CPU(unsigned long, nmi_frame);
static DEFINE_PER_CPU(enum ustack_interrupted, nmi_interrupted);

/* Entry code runs with interrupts off, and leaves the task's stack, or the top of it, behind. */
static bool is_entry_code(struct pt_regs *regs)
{
	unsigned long bottom = (unsigned long)task_stack_page(current);

	if (regs->flags & X86_EFLAGS_IF || hardirq_count() > HARDIRQ_OFFSET || in_serving_softirq())
		return false;
	return regs->sp < bottom || regs->sp >= (unsigned long)task_pt_regs(current);
}

/* No tracer is told of an NMI's registers, so this runs before their handlers. */
static int note_nmi(unsigned int type, struct pt_regs *regs)
{
	this_cpu_write(nmi_frame, user_mode(regs) ? 0 : (unsigned long)regs);
	this_cpu_write(nmi_interrupted, is_entry_code(regs) ? USTACK_INTERRUPTED_NO_WALK :
							      USTACK_INTERRUPTED_KERNEL);
	return NMI_DONE;
}

int ustack_glue_watch_nmis(void)
{
	return register_nmi_handler(NMI_LOCAL, note_nmi, NMI_FLAG_FIRST, "ustack");
}

void ustack_glue_unwatch_nmis(void)
{
	unregister_nmi_handler(NMI_LOCAL, "ustack");
}

enum ustack_interrupted notrace ustack_glue_interrupted(void)
{
	struct pt_regs *regs;

	/* The scheduler may have been entered from an interrupt. */
	if (in_task())
		return irqs_disabled() ? USTACK_INTERRUPTED_KERNEL :
					 USTACK_INTERRUPTED_NO_KERNEL_CODE;
	if (in_nmi()) {
		unsigned long used = this_cpu_read(nmi_frame) - current_stack_pointer;

		/* A breakpoint counts as an NMI too, but is not on the NMI's stack. */
		if (used >= EXCEPTION_STKSZ)
			return USTACK_INTERRUPTED_NO_KERNEL_CODE;
		return this_cpu_read(nmi_interrupted);
	}

	regs = get_irq_regs();
	return regs && user_mode(regs) ? USTACK_INTERRUPTED_NO_KERNEL_CODE :
					 USTACK_INTERRUPTED_KERNEL;
}

bool ustack_glue_may_be_entry_sp(unsigned long entry_sp, unsigned long seen)
{
	return entry_sp == seen;
}

const u8 *ustack_glue_vdso(struct vm_area_struct *vma, size_t *size)
{
	const struct vdso_image *image = vma->vm_mm->context.vdso_image;

	*size = image ? image->size : 0;
	return image ? image->data : NULL;
}
