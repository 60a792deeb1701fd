/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _USTACK_COMPAT_H
#define _USTACK_COMPAT_H

#include <linux/srcu.h>

/* srcu.c, for Linux 7.2 */

int ustack_glue_srcu_init(struct srcu_struct *domain);
int ustack_glue_srcu_enter(struct srcu_struct *domain);
void ustack_glue_srcu_leave(struct srcu_struct *domain, int index);

#endif /* _USTACK_COMPAT_H */
