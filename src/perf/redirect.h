/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _USTACK_PERF_REDIRECT_H
#define _USTACK_PERF_REDIRECT_H

#include <linux/types.h>

/* For main.rs. */
int ustack_perf_attach(void);
void ustack_perf_detach(void);
bool ustack_perf_pin(void);
void ustack_perf_unpin(void);

/* From main.rs. */
size_t ustack_perf_walk(unsigned long *entries, size_t room, bool no_guess);

#endif /* _USTACK_PERF_REDIRECT_H */
