/* SPDX-License-Identifier: GPL-2.0 OR MIT */
#ifndef USTACK_PYTHON_WIRE_H
#define USTACK_PYTHON_WIRE_H

/* Where CPython keeps things, and the record that describes a code object. */
#include <linux/types.h>

/* These offsets are the same in all supported versions. */
#define OBJECT_TYPE		8
#define OBJECT_SIZE		16	/* the number of characters, bytes or instructions */
#define TYPE_SIZES		32	/* tp_basicsize, and then tp_itemsize */
#define BYTES_DATA		32
#define STRING_STATE		32

/* How much of a frame, and of a code object, holds all that is needed. */
#define FRAME_BYTES		80
#define CODE_BYTES		144
/* The least owner of the entry frame that each run of the evaluator has from 3.12. */
#define OWNED_BY_EVALUATOR	3

/* Limits on one walk. */
#define MAX_FRAMES		16384
#define MAX_STATES		8192
/* In bytes. More is cut off. */
#define MAX_STRING		4096
#define MAX_LINE_TABLE		20480

/* Offsets of fields, unless they say otherwise. layout.rs fills them in. */
struct python_layout {
	__u64	minor;			/* the 13 of 3.13 */
	__u64	first_interpreter;	/* the address of _PyRuntime.interpreters.head, as linked */
	__u64	next_interpreter;
	__u64	first_thread;
	__u64	next_thread;
	__u64	thread_id;
	__u64	native_thread_id;
	__u64	current;		/* a thread state's cframe, or from 3.13 its current_frame */
	__u64	cframe_current;
	__u64	cframe_previous;
	__u64	frame_code;
	__u64	frame_previous;
	__u64	frame_instruction;
	__u64	frame_owner;
	__u64	code_version;		/* 0 if code objects have no numbers */
	__u64	code_first_line;
	__u64	code_file;
	__u64	code_name;		/* co_qualname */
	__u64	code_lines;
	__u64	code_bytecode;
	__u64	ascii_data;		/* the size of a PyASCIIObject */
	__u64	compact_data;		/* that of a PyCompactUnicodeObject */
};

/* The characters of a string, or the bytes of a line table. */
struct python_text {
	__u64	address;
	__u32	size;	/* in bytes */
	__u32	width;	/* of a character */
};

/* Follows a struct routine. The bytes of the three texts come after it, in turn. */
struct python_texts {
	__u64			first_line;
	struct python_text	name;
	struct python_text	file;
	struct python_text	lines;
};

#endif /* USTACK_PYTHON_WIRE_H */
