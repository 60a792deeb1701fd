/* SPDX-License-Identifier: GPL-2.0 OR MIT */
#ifndef USTACK_RUNTIMES_WIRE_H
#define USTACK_RUNTIMES_WIRE_H

/* What the programs and the tool say about runtimes. src/runtimes/recording.rs mirrors it. */
#include "../wire.h"

#define MAX_STEPS	2000
#define MAX_UNWOUND	1024
#define LAYOUT_WORDS	44

enum language {
	LANGUAGE_NONE,
	LANGUAGE_PYTHON,
	LANGUAGE_JAVA,
};

/* What the tool has found in a file that holds a runtime. */
struct runtime {
	__u32	language;
	__u32	number;			/* the tool's, for the file */
	__u64	code_start;		/* the first page of code, as it was linked */
	__u64	code_size;		/* from there to the end of the last */
	__u64	layout[LAYOUT_WORDS];	/* each runtime has its own */
};

/* The tool writes these while the programs run. */
struct runtime_counts {
	__u32	files;	/* how many it has described; processes are searched again when it moves */
	__u32	epoch;	/* routines are sent again when it moves, so the tool can forget old ones */
};

/* The first word after the header of a record of KIND_RUNTIME. */
enum topic {
	TOPIC_STACK,	/* struct script_stack */
	TOPIC_ROUTINE,	/* struct routine */
	TOPIC_UNWOUND,	/* struct script_stack, but only its frames follow, as struct unwound_frame */
};

enum step_kind {
	STEP_CALL,		/* @value is a routine's ID, and @position is where it is at */
	STEP_MARKER,		/* @value lies in the native frame that runs the calls before it */
	STEP_LAST_MARKER,	/* likewise, but there was no room for all of them */
};

struct step {
	__u64	value;
	__u32	position;
	__u32	kind;
};

/*
 * Stands in for struct stack. The steps follow, innermost first, then the native
 * frames, of USTACK_FRAME_SIZE_BASIC, and then their stack pointers. The tool
 * applies max_stack and stack_skip, once it has put all of them in order.
 */
struct script_stack {
	struct header	header;
	__u32		topic;
	__u32		language;
	__u64		cookie;
	__u32		end;
	__u32		is_torn;
	__u32		nr_steps;
	__u32		nr_frames;
	/* Where the names of unwound frames are to be read. */
	__u32		pid;
	__u32		number;
	__u64		salt;
	__u64		bias;
};

/* Only the runtime knows what the last four mean. A native frame's @kind is 0. */
struct unwound_frame {
	__u64	address;
	__u32	flags;
	__u32	kind;
	__u64	object;
	__u32	identity;	/* tells @object from others that have had its address */
	__u32	position;
};

/* Comes before the first stack that has its ID. The runtime's own description follows. */
struct routine {
	struct header	header;
	__u32		topic;
	__u32		language;
	__u64		id;
};

#endif /* USTACK_RUNTIMES_WIRE_H */
