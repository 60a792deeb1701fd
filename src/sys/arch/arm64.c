// SPDX-License-Identifier: GPL-2.0
/*
 * What the glue must know of arm64.
 */
#include <linux/hash.h>
#include <linux/jiffies.h>
#include <linux/mm.h>
#include <linux/nospec.h>
#include <linux/sched/task_stack.h>
#include <linux/uaccess.h>
#include <linux/unaligned.h>
#include <asm/irq_regs.h>
#include <asm/pointer_auth.h>

#include "../glue.h"

u64 ustack_signature_mask __ro_after_init;

/*
 * Every system call comes through the same calls of the entry code, which leave
 * their return addresses at the same distances below the saved registers. The
 * way back to user space overwrites them.
 */
#define SYSCALL_CALLS	4

struct entry_call {
	unsigned long	distance;
	unsigned long	address;
};

static struct entry_call syscall_calls[SYSCALL_CALLS] __ro_after_init;

/* The outermost of them. All synchronous exceptions share it, and no interrupt does. */
static struct entry_call exception_call __ro_after_init;

/* Modules are loaded by a system call, so the current entry is the model. */
void ustack_glue_arch_init(void)
{
	unsigned long top = (unsigned long)task_pt_regs(current);
	struct frame_record *record = __builtin_frame_address(0);

	if (system_supports_address_auth())
		ustack_signature_mask = ptrauth_user_pac_mask();

	/* The last that are seen are the outermost, and they stay. */
	for (int i = 0; record && (unsigned long)record < top; record = (void *)record->fp) {
		syscall_calls[i].distance = top - (unsigned long)&record->lr;
		syscall_calls[i].address = ptrauth_strip_kernel_insn_pac(record->lr);
		exception_call = syscall_calls[i];
		i = (i + 1) % SYSCALL_CALLS;
	}
}

static notrace __no_sanitize_address bool has_call(const struct entry_call *call)
{
	unsigned long *word = (void *)task_pt_regs(current) - call->distance;

	return ptrauth_strip_kernel_insn_pac(READ_ONCE_NOCHECK(*word)) == call->address;
}

static notrace bool has_syscall_calls(void)
{
	for (int i = 0; i < SYSCALL_CALLS; i++)
		if (!has_call(&syscall_calls[i]))
			return false;
	return true;
}

bool notrace ustack_glue_may_have_entered_by_probe(void)
{
	return has_call(&exception_call);
}

/* Any change to one register changes it. Bit 0 is left clear. */
static notrace u64 digest_of_registers(void)
{
	struct pt_regs *regs = task_pt_regs(current);
	u64 digest = regs->pc * GOLDEN_RATIO_64 + regs->sp;

	for (int i = 0; i < ARRAY_SIZE(regs->regs); i++)
		digest = rol64(digest, 29) * GOLDEN_RATIO_64 + regs->regs[i];
	return (digest ^ digest >> 32) << 1;
}

u64 notrace ustack_glue_snapshot(void)
{
	return digest_of_registers() | has_syscall_calls();
}

bool notrace ustack_glue_has_run_since(u64 snapshot)
{
	/* An interrupt of user code starts an entry. */
	if (in_hardirq() && get_irq_regs() == task_pt_regs(current))
		return true;
	if (!(snapshot & 1) && has_syscall_calls())
		return true;
	return digest_of_registers() != (snapshot & ~1ULL);
}

bool notrace ustack_glue_entered_by_syscall(void)
{
	return in_syscall(task_pt_regs(current));
}

/* When tasks were last given a signal handler. Those that share a word are only refused more. */
#define SIGNAL_BITS	8
#define SIGNAL_TICKS	2

static unsigned long signal_times[1 << SIGNAL_BITS];

void ustack_glue_note_signal(void)
{
	WRITE_ONCE(signal_times[hash_ptr(current, SIGNAL_BITS)], jiffies);
}

static notrace bool may_be_entering_handler(void)
{
	return !in_syscall(task_pt_regs(current)) &&
	       jiffies - READ_ONCE(signal_times[hash_ptr(current, SIGNAL_BITS)]) < SIGNAL_TICKS;
}

/*
 * Late in execve the registers are the old program's, or half cleared. The mutex
 * is let go just after the address space has been replaced.
 */
static notrace bool may_be_starting_program(void)
{
	return current->in_execve &&
	       (!in_task() || !mutex_is_locked(&current->signal->cred_guard_mutex));
}

/* Not so in the middle of a context switch, or in the firmware. */
static notrace bool has_own_page_tables(void)
{
	/* Then user accesses load the task's tables themselves. */
	if (system_uses_ttbr0_pan())
		return true;
	return (read_sysreg(ttbr0_el1) & GENMASK_ULL(47, 1)) ==
	       phys_to_ttbr(virt_to_phys(current->mm->pgd));
}

/* The stacks of tasks, interrupts and firmware events all have one size, and are aligned to it. */
long notrace ustack_glue_spare_stack(void)
{
	static_assert(IRQ_STACK_SIZE == THREAD_SIZE);

	return (current_stack_pointer & (THREAD_SIZE - 1)) - USTACK_STACK_MARGIN;
}

/* Entry code masks even NMIs, so nothing needs to be known of them. */
int ustack_glue_watch_nmis(void)
{
	return 0;
}

void ustack_glue_unwatch_nmis(void)
{
}

enum ustack_interrupted notrace ustack_glue_interrupted(void)
{
	struct pt_regs *regs = get_irq_regs();

	if (!has_own_page_tables())
		return USTACK_INTERRUPTED_NO_WALK;
	/* The scheduler may have been entered from an interrupt. */
	if (in_task() ? !irqs_disabled() : regs && user_mode(regs))
		return USTACK_INTERRUPTED_NO_KERNEL_CODE;
	/* The firmware's events have no registers, and can come in entry code. */
	if (in_nmi() && !regs)
		return USTACK_INTERRUPTED_NO_WALK;
	if (may_be_entering_handler() || may_be_starting_program())
		return USTACK_INTERRUPTED_NO_WALK;
	return USTACK_INTERRUPTED_KERNEL;
}

/* Its pages are those of the kernel's image, and so lie in a row. */
const u8 *ustack_glue_vdso(struct vm_area_struct *vma, size_t *size)
{
	const struct vm_special_mapping *mapping = vma->vm_private_data;

	*size = vma->vm_end - vma->vm_start;
	return page_address(mapping->pages[0]);
}

/* After a frame record, the walk knows only a lower bound of the stack pointer. */
bool ustack_glue_may_be_entry_sp(unsigned long entry_sp, unsigned long seen)
{
	return entry_sp >= seen;
}

u32 notrace ustack_glue_vector_len(struct task_struct *task)
{
	const unsigned int *lengths = task->thread.vl;

	if (!system_supports_sve())
		return 0;
	/* In streaming mode it has another length, and the mode may be in the CPU alone. */
	if (test_tsk_thread_flag(task, TIF_SME) &&
	    lengths[ARM64_VEC_SME] != lengths[ARM64_VEC_SVE])
		return 0;
	return lengths[ARM64_VEC_SVE];
}

u64 notrace ustack_glue_load(const u8 *base, u64 offset, u64 last, u64 failure)
{
	const u64 __user *word;
	u64 value;

	if (offset > last)
		return failure;
	base += array_index_nospec(offset, last + 1);
	if (is_ttbr1_addr((unsigned long)base))
		return get_unaligned((const u64 *)base);

	word = (const u64 __user *)base;
	if (!user_access_begin(word, sizeof(*word)))
		return failure;
	unsafe_get_user(value, word, fault);
	failure = value;
fault:
	user_access_end();
	return failure;
}
