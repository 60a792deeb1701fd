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

/*
 * Not traced, for the same reason. With preemption off the walk stays on one CPU.
 * The stack is checked here because the first Rust frame is already a large one.
 */
int notrace ustack_walk_atomic(const struct ustack_start *from, const struct ustack_opts *opts,
			       void *frames, size_t frame_size, unsigned int max_frames,
			       enum ustack_end *end)
{
	int ret;

	preempt_disable_notrace();
	if (ustack_glue_spare_stack() < USTACK_WALK_STACK)
		ret = ustack_rust_refuse_for_stack();
	else
		ret = ustack_rust_walk_atomic(from, opts, frames, frame_size, max_frames, end,
					      current);
	preempt_enable_notrace();

	return ret;
}
EXPORT_SYMBOL_GPL(ustack_walk_atomic);

EXPORT_SYMBOL_GPL(unwind_deferred_init);
EXPORT_SYMBOL_GPL(unwind_deferred_cancel);
EXPORT_SYMBOL_GPL(unwind_user_faultable);
EXPORT_SYMBOL_GPL(ustack_init);
EXPORT_SYMBOL_GPL(ustack_trace_of);
EXPORT_SYMBOL_GPL(ustack_trace_end);
EXPORT_SYMBOL_GPL(ustack_trace_frame);
EXPORT_SYMBOL_GPL(ustack_trace_frames);
EXPORT_SYMBOL_GPL(ustack_trace_stack_pointers);
EXPORT_SYMBOL_GPL(ustack_walk_task);
EXPORT_SYMBOL_GPL(ustack_atomic_get);
EXPORT_SYMBOL_GPL(ustack_atomic_put);
EXPORT_SYMBOL_GPL(ustack_prepare_start);
EXPORT_SYMBOL_GPL(ustack_prepare_stop);
EXPORT_SYMBOL_GPL(ustack_prepare_mapping);
