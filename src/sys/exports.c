// SPDX-License-Identifier: GPL-2.0
/*
 * The symbols that tracers link to. Rust defines them, but cannot export them
 * from outside the kernel's tree.
 */
#include <linux/export.h>
#include <linux/preempt.h>

#include "glue.h"

/*
 * Not traced, since a function tracer may be what calls it. With preemption off
 * the cookie stays on one CPU, and RCU keeps the slots and the tracer.
 */
int notrace unwind_deferred_request(struct unwind_work *work, u64 *cookie)
{
	int ret;

	preempt_disable_notrace();
	ret = ustack_rust_request(work, cookie, current);
	preempt_enable_notrace();

	return ret;
}
EXPORT_SYMBOL_GPL(unwind_deferred_request);

EXPORT_SYMBOL_GPL(unwind_deferred_init);
EXPORT_SYMBOL_GPL(unwind_deferred_cancel);
EXPORT_SYMBOL_GPL(unwind_user_faultable);
EXPORT_SYMBOL_GPL(ustack_init);
EXPORT_SYMBOL_GPL(ustack_trace_of);
EXPORT_SYMBOL_GPL(ustack_trace_end);
EXPORT_SYMBOL_GPL(ustack_trace_frame);
EXPORT_SYMBOL_GPL(ustack_walk_task);
