/* SPDX-License-Identifier: GPL-2.0 OR MIT */
#ifndef USTACK_UPROBES_WIRE_H
#define USTACK_UPROBES_WIRE_H

/* What uprobes.h and the tool tell each other. */
#include <linux/types.h>

/* The tool's main thread, its thread that reads the ring, and its guard process. */
#define NR_TOOL_TASKS	3

/* The argument of meet_workers(). */
struct workers {
	__u64	event_mark;		/* config2 of this recording's perf events */
	__u32	tids[NR_TOOL_TASKS];
	__u32	padding;
};

/* A uprobe. The tool numbers the files. */
struct site {
	__u64	file;
	__u64	offset;
};

/* Counts of the changes that the tool must follow with its perf events. */
struct membership {
	__u64	arrivals;	/* tasks that lack some uprobes */
	__u64	departures;	/* tasks that have some, and are no longer recorded */
};

/* What list_unprobed() prints. */
struct unprobed {
	__u64	tid;
	__u64	slots;		/* a mask of those that the thread has no event in */
};

#endif /* USTACK_UPROBES_WIRE_H */
