/* SPDX-License-Identifier: GPL-2.0 OR MIT */
#ifndef USTACK_WIRE_H
#define USTACK_WIRE_H

/* What the programs and the tool tell each other. src/record/wire.rs mirrors it. */
#include <linux/types.h>

#define MAX_KERNEL_FRAMES	127
#define MAX_PATH		1024
#define MAX_NAME		256
#define NR_KEPT			509

enum scope {
	SCOPE_COMMAND,
	SCOPE_PROCESS,
	SCOPE_CGROUP,
	SCOPE_ALL,
};

struct config {
	__u64	target;		/* a cgroup ID */
	__u64	wake_at;	/* wake the tool once the ring holds this many bytes */
	__u64	event_mark;	/* config2 of this recording's perf events: see uprobes.h */
	__u32	scope;
	__u32	padding;
	__u32	pid_namespace;	/* the inode of the tool's */
	__u32	max_stack;
	__u32	stack_skip;
	__u32	waits;		/* time the sleeps ... */
	__u32	locks;		/* ... but only those that may be for a lock */
	__u32	threads_only;	/* of the processes, only the chosen threads are traced */
	__u32	leaks;		/* blocks have addresses, and frees are sent */
	__u32	page_size;
};

/* Why an ID is among the targets. */
#define TARGET_PROCESS	1
#define TARGET_THREAD	2

/* The tool sets this before it runs at_end. */
struct period {
	__u32	number;
	__u32	goes_on;	/* another follows, so the recording does not stop */
};

/* Records that did not fit the ring, and threads that there was no memory for. */
struct losses {
	__u64	samples;
	__u64	stacks;
	__u64	notes;
	__u64	frees;
	__u64	returns;	/* calls of an allocator that were not seen to end */
	__u64	holds;		/* tasks that ran on before their probes were in place */
};

enum kind {
	KIND_SAMPLE,		/* struct sample: one hit, or a contended lock */
	KIND_SLEEP,		/* struct sample: a sleep that has ended */
	KIND_STILL_ASLEEP,	/* struct sample: one that outlasts the recording */
	KIND_STACK,		/* struct stack */
	KIND_MAPPING,		/* struct mapping */
	KIND_PROCESS,		/* struct header: it ran before it was recorded */
	KIND_FORK,		/* struct fork */
	KIND_THREAD_GONE,	/* struct header */
	KIND_PROCESS_GONE,	/* struct header */
	KIND_WAKE_UP,		/* struct header: only wakes the tool */
	KIND_CGROUP,		/* struct cgroup_path */
	KIND_FIRST_STACK,	/* struct stack: stands if the next of its cookie is gone */
	KIND_UNPROBED,		/* struct header: a task waits for its uprobes */
	KIND_RELEASE = 32,	/* struct release */
	KIND_RUNTIME = 64,	/* see runtimes/wire.h */
};

struct header {
	__u16	kind;
	__u16	in_kernel_only;
	__u32	exec_id;	/* changes with each execve */
	__u64	thread;		/* two keys, unique until their KIND_*_GONE */
	__u64	process;
	__u32	pid;		/* in the tool's namespace, or 0 */
	__u32	tid;
	__u32	own_pid;	/* in the process's namespace */
	__u32	epoch;		/* grows when the tool has missed a change of the mappings */
};

struct sample {
	struct header	header;
	__u64		cookie;
	__u64		weight;
	__u64		since;	/* when the wait began, which identifies it */
	__u64		for_lock;	/* known to be a wait for a lock */
	__u64		time;
	__u64		cgroup;
	__u64		block;	/* that an allocator returned, if leaks are wanted */
	__u64		allocator;	/* the address of the function that was called */
	char		comm[16];
	__u64		kernel[MAX_KERNEL_FRAMES];	/* to the end of the record */
};

enum release_kind {
	RELEASE_FREED,
	RELEASE_RESIZING,	/* given to realloc(), which frees it ... */
	RELEASE_UNDONE,		/* ... unless it fails */
};

/* Its header has only the kind and the keys. */
struct release {
	struct header	header;
	__u64		block;
	__u64		how;
};

/* Frames of USTACK_FRAME_SIZE_BASIC follow. */
struct stack {
	struct header	header;
	__u64		cookie;
	__u64		end;
};

/* Which file a mapping is of. src/process/identity.rs mirrors it. */
struct identity {
	__u64	address;	/* of the inode, or 0 if there is no file */
	__u64	number;
	__u64	size;
	__s64	modified[2];
	__s64	changed[2];
	__u64	disk_sequence;
	__u64	backing_device;
	__u32	device;
	__u32	generation;
};

struct mapping {
	struct header	header;
	__u64		start;
	__u64		end;
	__u64		offset;
	struct identity	file;
	__u32		is_program;	/* the file is the one that the process executed */
	__u32		elder;	/* the oldest ancestor that has the same root folder */
	/* Names from the file up to its filesystem's root, each ended by a zero. */
	char		path[MAX_PATH + MAX_NAME];
};

struct cgroup_path {
	struct header	header;
	__u64		id;
	__u64		is_whole;	/* the names reach the root */
	char		path[MAX_PATH + MAX_NAME];	/* as in struct mapping */
};

struct fork {
	struct header	header;
	__u64		parent;
	__u64		parent_epoch;
};

/* A uprobe. src/record/uprobes/mod.rs numbers the files. */
struct site {
	__u64	file;
	__u64	offset;
};

/* Counts of the changes that the tool must follow with its perf events. */
struct membership {
	__u64	arrivals;	/* tasks that lack some uprobes */
	__u64	departures;	/* tasks that have some, and are no longer recorded */
};

#endif /* USTACK_WIRE_H */
