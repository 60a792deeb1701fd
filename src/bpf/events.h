/* SPDX-License-Identifier: GPL-2.0 */
#undef TRACE_SYSTEM
#define TRACE_SYSTEM ustack

#if !defined(_USTACK_BPF_EVENTS_H) || defined(TRACE_HEADER_MULTI_READ)
#define _USTACK_BPF_EVENTS_H

#include <linux/tracepoint.h>
#include <linux/ustack.h>

#include "glue.h"

TRACE_DEFINE_ENUM(USTACK_END_OUTERMOST);
TRACE_DEFINE_ENUM(USTACK_END_DEPTH);
TRACE_DEFINE_ENUM(USTACK_END_NO_RULE);
TRACE_DEFINE_ENUM(USTACK_END_UNREADABLE);
TRACE_DEFINE_ENUM(USTACK_END_WOULD_WAIT);
TRACE_DEFINE_ENUM(USTACK_END_BAD_TABLE);
TRACE_DEFINE_ENUM(USTACK_END_NO_MEMORY);
TRACE_DEFINE_ENUM(USTACK_END_BUDGET);
TRACE_DEFINE_ENUM(USTACK_END_STACK_GONE);

#define show_ustack_end(end) __print_symbolic(end, \
	{ USTACK_END_OUTERMOST, "outermost" }, \
	{ USTACK_END_DEPTH, "depth" }, \
	{ USTACK_END_NO_RULE, "no_rule" }, \
	{ USTACK_END_UNREADABLE, "unreadable" }, \
	{ USTACK_END_WOULD_WAIT, "would_wait" }, \
	{ USTACK_END_BAD_TABLE, "bad_table" }, \
	{ USTACK_END_NO_MEMORY, "no_memory" }, \
	{ USTACK_END_BUDGET, "budget" }, \
	{ USTACK_END_STACK_GONE, "stack_gone" })

/* One for each stack. Its arguments are those of <uapi/linux/ustack_bpf.h>. */
TRACE_EVENT(ustack_stack,
	TP_PROTO(u64 cookie, u32 nr, u32 end, const u64 *addresses),
	TP_ARGS(cookie, nr, end, addresses),

	TP_STRUCT__entry(
		__field(u64, cookie)
		__field(u32, nr)
		__field(u32, end)
	),

	TP_fast_assign(
		__entry->cookie = cookie;
		__entry->nr = nr;
		__entry->end = end;
	),

	TP_printk("cookie=0x%llx nr=%u end=%s", __entry->cookie, __entry->nr,
		  show_ustack_end(__entry->end))
);

/* At least one for each stack. tracefs and perf cannot take a deep stack in one record. */
TRACE_EVENT(ustack_frames,
	TP_PROTO(u64 cookie, const struct ustack_bpf_chunk *chunk),
	TP_ARGS(cookie, chunk),

	TP_STRUCT__entry(
		__field(u64, cookie)
		__field(u32, chunk)
		__field(u32, chunks)
		__field(u32, nr)
		__field(u32, end)
		__dynamic_array(u64, addresses, chunk->nr)
		__dynamic_array(u8, methods, chunk->nr)
		__dynamic_array(u8, flags, chunk->nr)
	),

	TP_fast_assign(
		__entry->cookie = cookie;
		__entry->chunk = chunk->index;
		__entry->chunks = chunk->count;
		__entry->nr = chunk->nr;
		__entry->end = chunk->end;
		memcpy(__get_dynamic_array(addresses), chunk->addresses, chunk->nr * sizeof(u64));
		memcpy(__get_dynamic_array(methods), chunk->methods, chunk->nr);
		memcpy(__get_dynamic_array(flags), chunk->flags, chunk->nr);
	),

	TP_printk("cookie=0x%llx chunk=%u chunks=%u nr=%u end=%s addresses=%s methods=%s flags=%s",
		  __entry->cookie, __entry->chunk, __entry->chunks, __entry->nr,
		  show_ustack_end(__entry->end),
		  __print_array(__get_dynamic_array(addresses), __entry->nr, 8),
		  __print_array(__get_dynamic_array(methods), __entry->nr, 1),
		  __print_array(__get_dynamic_array(flags), __entry->nr, 1))
);

#endif /* _USTACK_BPF_EVENTS_H */

#undef TRACE_INCLUDE_PATH
#define TRACE_INCLUDE_PATH .
#define TRACE_INCLUDE_FILE events
#include <trace/define_trace.h>
