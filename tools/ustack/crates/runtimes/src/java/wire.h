/* SPDX-License-Identifier: GPL-2.0 OR MIT */
#ifndef USTACK_JAVA_WIRE_H
#define USTACK_JAVA_WIRE_H

/* Where HotSpot keeps things. layout.rs has their names, and fills them in. */
#include <linux/types.h>

/* Words of an interpreted frame, and of an entry frame, from its frame pointer. */
#define SENDER_SP	(-1)
#define LAST_SP		(-2)
#define METHOD		(-3)
#define POOL_CACHE	(-6)
#define BYTECODE	(-8)
#define FIXED_WORDS	9
#define CALL_WRAPPER	(-6)

/* The code cache. */
#define MAX_HEAPS	3
#define MAX_HOPS	256
#define FREE_SEGMENT	0xff

#define NO_POSITION	0xffffffff
/* Some of what a method's identity covers was not in memory. */
#define UNKNOWN_IDENTITY	0

/* The kinds of struct unwound_frame. */
enum java_kind {
	JAVA_NATIVE,
	JAVA_INTERPRETED,	/* a Method, and the index of its bytecode */
	JAVA_CALLING,		/* an nmethod, and the offset of a call of a Java method */
	JAVA_COMPILED,		/* an nmethod, and any offset in its code */
	JAVA_STUB,		/* any other CodeBlob */
	JAVA_ENTRY,		/* the stub through which C++ calls Java */
};

struct java_layout {
	__u64	heaps;
	__u64	cache_low;
	__u64	cache_high;
	__u64	interpreter;
	__u64	entry_return;
	__u64	array_length;
	__u64	array_data;
	__u64	heap_memory;
	__u64	heap_segments;
	__u64	heap_shift;
	__u64	space_low;
	__u64	space_high;
	__u64	block_used;
	__u64	block_size;
	__u64	queue_buffer;
	__u64	queue_limit;
	__u64	blob_header_size;
	__u64	blob_frame_complete;
	__u64	blob_frame_size;
	__u64	blob_code_begin;
	__u64	blob_code_end;
	__u64	nmethod_size;
	__u64	nmethod_deopt;
	__u64	nmethod_deopt_handle;
	__u64	nmethod_original_pc;
	__u64	nmethod_entry;
	__u64	nmethod_id;
	__u64	method_const;
	__u64	const_pool;
	__u64	const_size;
	__u64	const_code_size;
	__u64	pool_cache;
	__u64	pool_holder;
	__u64	class_name;
	__u64	wrapper_anchor;
	__u64	anchor_sp;
	__u64	anchor_fp;
	__u64	blob_name;
	__u64	const_words;
	__u64	const_name;
	__u64	pool_size;
	/* Only names need these. */
	__u64	nmethod_method;
	__u64	nmethod_scopes;
	__u64	nmethod_metadata;
	__u64	nmethod_pcs;
	__u64	nmethod_pcs_end;
	__u64	pc_size;
	__u64	pc_offset;
	__u64	pc_scope;
	__u64	const_flags;
	__u64	pool_file;
	__u64	symbol_length;
	__u64	symbol_body;
	__u64	archive_start;
	__u64	archive_end;
};

#endif /* USTACK_JAVA_WIRE_H */
