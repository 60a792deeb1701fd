// SPDX-License-Identifier: GPL-2.0
/*
 * The macros and inline functions behind domain.rs.
 */
#include "compat.h"

int ustack_glue_srcu_init(struct srcu_struct *domain)
{
	return init_srcu_struct(domain);
}

int ustack_glue_srcu_enter(struct srcu_struct *domain)
{
	return srcu_read_lock(domain);
}

void ustack_glue_srcu_leave(struct srcu_struct *domain, int index)
{
	srcu_read_unlock(domain, index);
}
