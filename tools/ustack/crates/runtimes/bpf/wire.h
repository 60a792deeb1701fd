/* SPDX-License-Identifier: GPL-2.0 OR MIT */
#ifndef USTACK_RUNTIMES_WIRE_H
#define USTACK_RUNTIMES_WIRE_H

/* What every runtime's program and the tool tell each other. */
#include <linux/types.h>

#define MAX_STEPS	2000
#define MAX_UNWOUND	1024
#define LAYOUT_WORDS	60

/* What the tool has found in a file that holds a runtime. */
struct runtime_file {
	__u64	number;			/* the tool's, for the file */
	__u64	code_start;		/* the first page of code, as it was linked */
	__u64	code_size;		/* from there to the end of the last */
	__u64	layout[LAYOUT_WORDS];	/* each runtime has its own */
};

enum step_kind {
	STEP_CALL,		/* @value is a routine's ID, and @position is where it is at */
	STEP_MARKER,		/* @value lies in the native frame that runs the calls before it */
	STEP_LAST_MARKER,	/* likewise, but there was no room for all of them */
};

/* One of the frames that an interpreter keeps for itself. */
struct script_step {
	__u64		value;
	__u32		position;
	enum step_kind	kind;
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

/*
 * Begins the runtime's bytes in a struct sample. The steps follow, innermost first,
 * and then the unwound frames. If there are any of those, they replace the module's.
 */
struct script_head {
	__u32	is_torn;
	__u32	nr_steps;
	__u32	nr_unwound;
	__u32	number;		/* of the struct runtime_file */
	__u64	salt;		/* differs between address spaces, and between epochs */
	__u64	bias;		/* add it to an address as it was linked */
};

#endif /* USTACK_RUNTIMES_WIRE_H */
