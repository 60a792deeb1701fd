/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _USTACK_TEST_H
#define _USTACK_TEST_H

/*
 * /dev/ustack_test lets a test program be a tracer. It is for tests alone, and
 * no promise. Each open file is one tracer:
 *
 *	UT_REGISTER	once, then
 *	UT_ARM		to request on some event, or
 *	UT_RUN		to request in this very system call, and
 *	read()		to take whole records from the log. It never waits,
 *			and returns 0 if there are none.
 *
 * Closing the file disarms and cancels. Programs need -Iinclude/uapi.
 */
#include <linux/ustack.h>

#define UT_DEVICE	"/dev/ustack_test"

/* Register with unwind_deferred_init(), and ignore the options. */
#define UT_PLAIN		(1U << 0)
/* Log requests too. */
#define UT_LOG_REQUESTS		(1U << 1)
/* The callback requests: with chain_fd's tracer, or else with its own. */
#define UT_CALLBACK_REQUESTS	(1U << 2)
/* The callback sleeps for a tick. */
#define UT_CALLBACK_SLEEPS	(1U << 3)
/* The callback waits, killably, for UT_OPEN_GATE. */
#define UT_CALLBACK_WAITS	(1U << 4)
/*
 * In place of each request, ustack_walk_atomic() goes into the log. The frames
 * are followed by as many words of the shadow stack as the record's cookie says.
 */
#define UT_AT_ONCE		(1U << 5)
/* kernel.perf_event_max_stack, by default. */
#define UT_AT_ONCE_DEPTH	127

/* Laid out like struct ustack_opts, with room to be from a later release. */
struct ut_opts {
	__u32	size;		/* 0 for the size that ustack knows */
	__u32	flags;
	__u32	max_stack;
	__u32	stack_skip;
	__u32	timeout_ms;
	__u32	future[3];
};

/* Zero is a good value for every field. */
struct ut_register {
	struct ut_opts	opts;
	__u32		flags;		/* UT_* above */
	__u32		frame_size;	/* 0 for sizeof(struct ustack_frame) */
	__u32		log_kb;		/* 0 for 256 */
	__s32		chain_fd;
	__s64		shadow;		/* a struct stack's distance from the thread pointer, or 0 */
};

enum ut_event {
	UT_TRACEPOINT,	/* name; if arg is not 0, its arg-th argument must be value */
	UT_KPROBE,	/* name */
	UT_UPROBE,	/* name is a path, value a file offset */
	UT_URETPROBE,	/* the same */
	UT_TIMER,	/* an interrupt on each CPU, every value microseconds */
	UT_NMI,		/* a real NMI on each CPU, as often */
	UT_WATCH_MASK,	/* an NMI-like trap after each write to the caller's */
	UT_WATCH_COOKIE,	/* unwind_info.unwind_mask, or .id */
	UT_STARVE,	/* no request: allocator name gets a size that it must refuse */
};

enum ut_scope {
	UT_PROCESS,	/* the threads of process id */
	UT_THREAD,	/* thread id */
	UT_GROUP,	/* the processes of group id */
	UT_ANY,
};

struct ut_arm {
	__u32	event;
	__u32	scope;
	__s32	id;		/* 0 for the caller's own */
	__u32	tag;		/* for the requests' records */
	__u32	skip;		/* let this many events pass first */
	__u32	count;		/* then request on this many, or 0 on all */
	__u32	arg;
	__u32	every;		/* take only one of so many events */
	__u64	value;
	char	name[256];
};

enum ut_op {
	UT_REQUEST,		/* in the task */
	UT_REQUEST_ATOMIC,	/* holding mmap_lock for writing, with interrupts off */
	UT_REQUEST_IRQ,		/* in an interrupt */
	UT_REQUEST_NMI,		/* in a real NMI */
	UT_REQUEST_KTHREAD,	/* in a kernel thread that has borrowed our memory */
	UT_MIGRATE,		/* to CPU arg */
	UT_WAIT,		/* interruptibly, for UT_OPEN_GATE */
	UT_CANCEL,
	UT_FAULTABLE,		/* unwind_user_faultable(), into the log */
	UT_WALK,		/* ustack_walk_task(current) for arg frames, into the log */
	UT_HOOK,		/* call the LSM hook file_ioctl, with the command UT_HOOK_COMMAND */
};

#define UT_HOOK_COMMAND		0x75737468

/* Added to an op: take the step holding mmap_lock. A reader has a writer waiting behind it. */
#define UT_WRITE_LOCKED		(1U << 8)
#define UT_READ_LOCKED		(1U << 9)
/*
 * Added to a request: make it with only arg bytes of the kernel stack left. The
 * cookie is then how many of those it did not touch.
 */
#define UT_LOW_STACK		(1U << 10)

/* UT_RUN takes steps in one kernel entry, and fills in result and cookie. */
struct ut_step {
	__u32	op;
	__s32	fd;		/* the tracer, or 0 for that of the ioctl */
	__u32	arg;
	__s32	result;
	__u64	cookie;
};

struct ut_run {
	__u64	steps;
	__u64	count;
};

/* ustack_walk_task() of another task, with the tracer's options. */
struct ut_other {
	__s32	tid;
	__u32	end;
};

struct ut_counts {
	__u64	queued;
	__u64	repeated;
	__u64	refused;
	__u64	in_nmi;		/* of all three, by context */
	__u64	in_irq;
	__u64	entered;	/* callbacks that began */
	__u64	delivered;	/* and that ended */
	__u64	dropped;	/* records that found no room */
};

enum ut_type {
	UT_RECORD_REQUEST = 1,
	UT_RECORD_STACK,	/* from a callback */
	UT_RECORD_WALK,		/* from UT_FAULTABLE or UT_WALK */
};

/* Tags of the requests that no UT_ARM made. */
#define UT_TAG_STEP		0xfffffffe
#define UT_TAG_CALLBACK		0xffffffff

/* In the frames of a record, whatever ustack did not write. */
#define UT_POISON		0xa5
#define UT_MAX_FRAME_SIZE	120

/* Followed by nr frames of frame_size bytes. UT_FAULTABLE gives addresses. */
struct ut_record {
	__u32	size;		/* with the frames; a multiple of 8 */
	__u16	type;
	__u16	cpu;
	__s32	tid;
	__s32	result;		/* of the request, the walk or ustack_trace_frame() */
	__u64	cookie;
	union {
		__u32	tag;
		__u32	end;
	};
	__u32	nr;
};

/* mmap() gives one page of device memory (VM_IO, VM_PFNMAP). Its offset picks the kind. */
#define UT_MAP_ABSENT	0	/* a fault in it is a kernel warning */
#define UT_MAP_PRESENT	65536	/* mapped from the start, and writable */

#define UT_REGISTER	_IOW('u', 1, struct ut_register)
#define UT_ARM		_IOW('u', 2, struct ut_arm)
#define UT_DISARM	_IO('u', 3)
#define UT_RUN		_IOW('u', 4, struct ut_run)
#define UT_COUNTS	_IOR('u', 5, struct ut_counts)
#define UT_OPEN_GATE	_IO('u', 6)
#define UT_WALK_OTHER	_IOWR('u', 7, struct ut_other)

#endif /* _USTACK_TEST_H */
