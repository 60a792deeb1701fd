// SPDX-License-Identifier: GPL-2.0
/*
 * Tasks: their context, their sleep, their work list and their uprobe state.
 */
#include <linux/mm.h>
#include <linux/sched/signal.h>
#include <linux/sched/task_stack.h>
#include <linux/uprobes.h>

#include "glue.h"

size_t ustack_user_regs_offset __ro_after_init;

/* Each walk needs the registers several times, and an addition is cheaper than a call. */
void ustack_glue_find_user_regs(void)
{
	ustack_user_regs_offset = (void *)task_pt_regs(current) - task_stack_page(current);
}

enum ustack_context notrace ustack_glue_context(void)
{
	if (in_task())
		return USTACK_CONTEXT_TASK;
	return in_nmi() ? USTACK_CONTEXT_NMI : USTACK_CONTEXT_INTERRUPT;
}

void ustack_glue_preempt_disable(void)
{
	preempt_disable();
}

void ustack_glue_preempt_enable(void)
{
	preempt_enable();
}

bool ustack_glue_killed(void)
{
	return fatal_signal_pending(current);
}

/* A task that has left its CPU and its run queue needs pi_lock to come back. */
static bool is_asleep(struct task_struct *task)
{
	unsigned int state = READ_ONCE(task->__state);

	if (state == TASK_RUNNING || state & (TASK_WAKING | TASK_NEW | TASK_DEAD))
		return false;

	/* The state, the queue, then the CPU: the order in which a task leaves. */
	smp_rmb();
	if (task_is_runnable(task))
		return false;
	/* As above. */
	smp_rmb();

	/* Pairs with finish_task(), so all that the task wrote is visible. */
	return !smp_load_acquire(&task->on_cpu);
}

bool ustack_glue_hold_asleep(struct task_struct *task)
{
	raw_spin_lock_irq(&task->pi_lock);
	if (is_asleep(task))
		return true;
	raw_spin_unlock_irq(&task->pi_lock);
	return false;
}

void ustack_glue_release_asleep(struct task_struct *task)
{
	raw_spin_unlock_irq(&task->pi_lock);
}

/*
 * The kernel's own is not exported. A task takes pi_lock between detaching its
 * list and running it, so under that lock the list's entries stay in being.
 */
bool ustack_glue_task_work_cancel(struct task_struct *task, struct callback_head *work)
{
	struct callback_head **link = &task->task_works, *entry;

	guard(raw_spinlock_irq)(&task->pi_lock);
	while ((entry = READ_ONCE(*link))) {
		if (entry != work)
			link = &entry->next;
		else if (cmpxchg(link, work, work->next) == work)
			return true;
	}
	return false;
}

#ifdef CONFIG_UPROBES
bool notrace ustack_glue_may_be_in_uprobe(void)
{
	struct uprobe_task *state = current->utask;

	/* A task gets its state in the middle of its first probe. */
	if (!state)
		return mm_flags_test(MMF_HAS_UPROBES, current->mm) &&
		       ustack_glue_may_have_entered_by_probe();
	/* Until the probed instruction has been stepped, the registers rest at its slot. */
	if (state->active_uprobe)
		return state->state != UTASK_SSTEP ||
		       instruction_pointer(task_pt_regs(current)) != state->xol_vaddr;
	/* While a probe's handlers run, the registers are those at the probed instruction. */
	return !state->auprobe && ustack_glue_may_have_entered_by_probe();
}

/* The return address that a uretprobe took from a function entered with @slot as its sp. */
unsigned long ustack_glue_hijacked_return(struct task_struct *task, unsigned long slot)
{
	struct uprobe_task *state = task->utask;
	struct return_instance *call, *nearest = NULL;

	for (call = state ? state->return_instances : NULL; call; call = call->next) {
		if (call->stack == slot)
			return call->orig_ret_vaddr;
		if (ustack_glue_may_be_entry_sp(call->stack, slot) &&
		    (!nearest || call->stack < nearest->stack))
			nearest = call;
	}
	return nearest ? nearest->orig_ret_vaddr : 0;
}

/* Where @ip, in or just past the slot where a probed instruction is run, really belongs. */
unsigned long ustack_glue_stepped_address(struct task_struct *task, unsigned long ip)
{
	struct uprobe_task *state = task->utask;

	if (!state || !state->active_uprobe || ip - state->xol_vaddr > UPROBE_XOL_SLOT_BYTES)
		return 0;
	return state->vaddr + (ip - state->xol_vaddr);
}
#endif
