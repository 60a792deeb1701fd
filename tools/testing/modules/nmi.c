// SPDX-License-Identifier: GPL-2.0
/*
 * Real NMIs, sent through the APIC. A CPU has at most one of ours outstanding,
 * so each is claimed and the kernel never logs an unknown one.
 */
#include <linux/percpu.h>
#include <asm/apic.h>
#include <asm/nmi.h>

#include "internal.h"

static DEFINE_PER_CPU(struct ut_nmi *, outstanding);

static int handle(unsigned int type, struct pt_regs *regs)
{
	struct ut_nmi **slot = this_cpu_ptr(&outstanding);
	/* Pairs with the cmpxchg() in ut_nmi_send(). */
	struct ut_nmi *nmi = smp_load_acquire(slot);

	if (!nmi)
		return NMI_DONE;
	nmi->func(nmi);
	/* Pairs with the acquire in ut_nmi_wait(). */
	smp_store_release(slot, NULL);
	return NMI_HANDLED;
}

/* Return false if @cpu has yet to finish with another. */
bool ut_nmi_send(unsigned int cpu, struct ut_nmi *nmi)
{
	guard(irqsave)();
	if (cmpxchg(per_cpu_ptr(&outstanding, cpu), NULL, nmi))
		return false;
	apic->send_IPI(cpu, NMI_VECTOR);
	return true;
}

void ut_nmi_wait(unsigned int cpu, struct ut_nmi *nmi)
{
	smp_cond_load_acquire(per_cpu_ptr(&outstanding, cpu), VAL != nmi);
}

int ut_nmi_init(void)
{
	return register_nmi_handler(NMI_LOCAL, handle, 0, KBUILD_MODNAME);
}

void ut_nmi_exit(void)
{
	unregister_nmi_handler(NMI_LOCAL, KBUILD_MODNAME);
}
