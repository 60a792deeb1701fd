/* SPDX-License-Identifier: GPL-2.0 OR MIT */
#ifndef USTACK_WIRE_H
#define USTACK_WIRE_H

/* What the BPF programs and the tool tell each other. The Rust types are generated from this. */
#include <linux/types.h>

#define MAX_KERNEL_FRAMES	127
#define MAX_PATH		1024
#define MAX_NAME		256
#define NR_KEPT			509
#define NR_RUNTIME_SLOTS	6

enum scope {
	SCOPE_COMMAND,
	SCOPE_PROCESS,
	SCOPE_CGROUP,
	SCOPE_ALL,
};

struct config {
	__u64		cgroup;		/* the ID of the target, with SCOPE_CGROUP */
	__u64		wake_at;	/* wake the tool once the ring holds this many bytes */
	enum scope	scope;
	__u32		threads_only;	/* of the processes, only the chosen threads are traced */
	__u32		max_frames;	/* no more user frames than this are sent */
	__u32		page_size;
	__u32		wants_cgroups;
	__u32		wants_times;
	__u32		wants_stack_ids;
	__u32		never;		/* always 0, which the compiler cannot know */
};

/* Why an ID is among the targets. */
#define TARGET_PROCESS	1
#define TARGET_THREAD	2

/* The tool sets this before it runs end_period(). */
struct period {
	__u32	number;
	__u32	goes_on;	/* another follows, so the recording does not stop */
};

/* The tool writes these while the programs run. */
struct runtime_counts {
	__u32	files;	/* how many it has described; processes are searched again when it moves */
	__u32	epoch;	/* routines are sent again when it moves, so the tool can forget old ones */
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

enum kind : __u16 {
	KIND_SAMPLE,		/* struct sample */
	KIND_OPEN_WAIT,		/* struct sample: a wait that outlasts the period */
	KIND_MAPPING,		/* struct mapping */
	KIND_PROCESS,		/* struct header: it ran before it was recorded */
	KIND_FORK,		/* struct fork */
	KIND_THREAD_GONE,	/* struct header */
	KIND_PROCESS_GONE,	/* struct header */
	KIND_CGROUP,		/* struct cgroup_path */
	KIND_RELEASE,		/* struct release */
	KIND_ROUTINE,		/* struct routine */
	KIND_ATTENTION,		/* struct header: the event has something for the tool to do */
};

struct header {
	enum kind	kind;
	__u16		in_kernel_only;
	__u32		exec_id;	/* changes with each execve */
	__u64		thread;		/* two keys, unique until their KIND_*_GONE */
	__u64		process;
	__u32		pid;		/* in the tool's namespace, or 0 */
	__u32		tid;
	__u32		own_pid;	/* in the process's namespace */
	__u32		epoch;		/* grows when the tool has missed a change of the mappings */
};

/* What one event measured. */
struct measure {
	__u64	weight;
	__u64	since;		/* when a wait began, which identifies it */
	__u64	block;		/* that an allocator returned, if leaks are wanted */
	__u64	allocator;	/* the address of the function that was called */
};

enum sample_flag : __u8 {
	SAMPLE_HAS_EVENT	= 1 << 0,
	SAMPLE_HAS_STACK	= 1 << 1,
	SAMPLE_HAS_SCRIPT	= 1 << 2,
	SAMPLE_ID_ONLY		= 1 << 3,	/* the stack's frames came earlier, with the same ID */
	SAMPLE_PROVISIONAL	= 1 << 4,	/* a better stack may follow, with the same cookie */
	SAMPLE_FOR_LOCK		= 1 << 5,	/* the wait is known to be for a lock */
};

/*
 * An event, a user stack, or usually both. A cookie joins those that come apart. After
 * this come the kernel's addresses and the user frames. With SAMPLE_HAS_SCRIPT, the
 * frames' stack pointers and the runtime's bytes follow those.
 */
struct sample {
	struct header		header;
	__u64			cookie;		/* 0 if no other record belongs with this one */
	struct measure		measure;
	__u64			time;
	__u64			cgroup;
	__u8			comm[16];
	__u64			stack_id;	/* or 0 */
	__u32			nr_frames;
	__u8			nr_kernel;
	__u8			end;		/* an enum ustack_end */
	__u8			runtime;	/* its slot */
	enum sample_flag	flags;
};

enum release_kind : __u64 {
	RELEASE_FREED,
	RELEASE_RESIZING,	/* given to realloc(), which frees it ... */
	RELEASE_UNDONE,		/* ... unless it fails */
};

/* Its header has only the kind, the keys and the exec_id. */
struct release {
	struct header		header;
	__u64			block;
	enum release_kind	how;
};

/* Comes before the first stack that has its ID. The runtime's own description follows. */
struct routine {
	struct header	header;
	__u64		runtime;	/* its slot */
	__u64		id;
};

/* Which file a mapping is of. */
struct identity {
	/* Of the struct inode, or 0. It is the file's alone while the file is held or mapped. */
	__u64	address;
	__u64	number;
	__u64	size;
	/* Seconds and nanoseconds. */
	__s64	modified[2];
	__s64	changed[2];
	/* These two differ between filesystems that have had the same device number in turn. */
	__u64	disk_sequence;
	__u64	backing_device;
	__u32	device;
	__u32	generation;
};

/* A path follows: the names from the file up to its filesystem's root, each ended by a zero. */
struct mapping {
	struct header	header;
	__u64		start;
	__u64		end;
	__u64		offset;
	struct identity	file;
	__u32		is_program;	/* the file is the one that the process executed */
	__u32		elder;		/* the oldest ancestor that has the same root folder */
};

/* A path follows, as it follows a struct mapping. */
struct cgroup_path {
	struct header	header;
	__u64		id;
	__u64		is_whole;	/* the names reach the root */
};

struct fork {
	struct header	header;
	__u64		parent;
	__u64		parent_epoch;
};

/* The argument of identify_mapping(). */
struct file_question {
	__u64		address;
	struct identity	answer;
};

/* The result of name_kernel_address(). */
struct kernel_symbol {
	__u8	name[512];
};

#endif /* USTACK_WIRE_H */
