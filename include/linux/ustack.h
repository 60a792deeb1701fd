/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _LINUX_USTACK_H
#define _LINUX_USTACK_H

/*
 * ustack.ko exports the tracer functions of <linux/unwind_deferred.h>. This
 * header adds options and detail to them. Documentation/api.rst has the
 * contract.
 */
#include <linux/sched.h>
#include <linux/unwind_deferred.h>
#include <uapi/linux/ustack.h>

#ifndef CONFIG_UNWIND_USER
/* Here the kernel's header has stubs that fail, so ustack's functions go by other names. */
#define unwind_deferred_init	ustack_deferred_init
#define unwind_deferred_request	ustack_deferred_request
#define unwind_deferred_cancel	ustack_deferred_cancel
#define unwind_user_faultable	ustack_user_faultable

int unwind_deferred_init(struct unwind_work *work, unwind_callback_t func);
int unwind_deferred_request(struct unwind_work *work, u64 *cookie);
void unwind_deferred_cancel(struct unwind_work *work);
int unwind_user_faultable(struct unwind_stacktrace *trace);
#endif

/* A trace with its methods and its end reason. Valid during one callback. */
struct ustack_trace;
struct vm_area_struct;

/**
 * struct ustack_opts - what one tracer or one walk wants
 * @size: sizeof(struct ustack_opts)
 * @flags: %USTACK_NO_WAIT, %USTACK_NO_GUESS and %USTACK_STACK_POINTERS
 * @max_stack: the most frames to give, or 0 for as many as max_depth allows
 * @stack_skip: how many innermost frames to leave out
 * @timeout_ms: the deadline for walking another task, or 0 for one second
 *
 * A NULL pointer to options stands for zero in every field but @size.
 */
struct ustack_opts {
	u32	size;
	u32	flags;
	u32	max_stack;
	u32	stack_skip;
	u32	timeout_ms;
};

/**
 * ustack_init() - register a tracer with options
 * @work: the tracer, which must stay in place until unwind_deferred_cancel()
 * @func: its callback
 * @opts: its options, which are copied, or NULL
 *
 * Context: May sleep.
 * Return: 0; -EBUSY if 64 tracers are registered; -EINVAL for a NULL @func, an
 * unknown flag or too small a size; -E2BIG if a field that this release does
 * not know is set.
 */
int ustack_init(struct unwind_work *work, unwind_callback_t func,
		const struct ustack_opts *opts);

/**
 * ustack_trace_of() - get the fuller trace behind a callback's argument
 * @trace: the very pointer that the callback was given
 *
 * Context: Inside that callback.
 * Return: The trace, valid until the callback returns.
 */
const struct ustack_trace *ustack_trace_of(const struct unwind_stacktrace *trace);

/**
 * ustack_trace_end() - tell why a trace ends
 * @trace: from ustack_trace_of()
 *
 * Context: Inside the callback. Does not sleep.
 * Return: The reason, as this tracer's options make it.
 */
enum ustack_end ustack_trace_end(const struct ustack_trace *trace);

/**
 * ustack_trace_frame() - describe one frame
 * @trace: from ustack_trace_of()
 * @index: the frame's place in the callback's entries
 * @frame: where to write
 * @size: how much to write: see &struct ustack_frame
 *
 * Context: Inside the callback. Does not sleep.
 * Return: 0; -ENOENT if there is no such frame; -EINVAL for a bad @size.
 */
int ustack_trace_frame(const struct ustack_trace *trace, unsigned int index,
		       struct ustack_frame *frame, size_t size);

/**
 * ustack_trace_frames() - describe several frames, for less than one call each costs
 * @trace: from ustack_trace_of()
 * @first: the first frame's place in the callback's entries
 * @frames: room for @max_frames elements of @frame_size bytes each
 * @frame_size: see &struct ustack_frame
 * @max_frames: the most to write
 *
 * Context: Inside the callback. Does not sleep.
 * Return: The number of frames written, or -EINVAL for a bad @frame_size.
 */
int ustack_trace_frames(const struct ustack_trace *trace, unsigned int first,
			void *frames, size_t frame_size, unsigned int max_frames);

/**
 * ustack_trace_stack_pointers() - as ustack_trace_frames(), for stack pointers alone
 * @trace: from ustack_trace_of()
 * @first: the first frame's place in the callback's entries
 * @words: room for @max_frames of them
 * @max_frames: the most to write
 *
 * Context: Inside the callback. Does not sleep.
 * Return: The number written, or -ENODATA if the walk has not kept them.
 */
int ustack_trace_stack_pointers(const struct ustack_trace *trace, unsigned int first,
				u64 *words, unsigned int max_frames);

/**
 * ustack_walk_task() - walk a task's user stack now
 * @task: current, or another task to which the caller holds a reference
 * @opts: options, or NULL
 * @frames: room for @max_frames elements of @frame_size bytes each, aligned to 8
 * @frame_size: see &struct ustack_frame; with %USTACK_FRAME_SIZE_ADDRESS,
 *		@frames is an array of addresses
 * @max_frames: the most frames to write
 * @end: where to store why the walk ended, or NULL
 *
 * A task that sleeps is neither woken nor stopped. One that runs is interrupted
 * and walks itself. Checking the right to see @task is up to the caller.
 *
 * The caller may hold an mmap_lock, since the walk never queues for one. What it
 * cannot get without the lock ends the stack with %USTACK_END_WOULD_WAIT.
 *
 * Context: May sleep, killably.
 * Return: The number of frames written; -EINVAL for bad arguments or a task
 * that has no user stack; -E2BIG as for ustack_init(); -ESRCH if @task exited
 * or called execve(); -EAGAIN if it ran during every attempt up to the
 * deadline; -EINTR if the caller was killed; -ENOMEM.
 */
int ustack_walk_task(struct task_struct *task, const struct ustack_opts *opts,
		     void *frames, size_t frame_size, unsigned int max_frames,
		     enum ustack_end *end);

/**
 * ustack_atomic_get() - get ready for ustack_walk_atomic()
 *
 * The first caller has memory set aside on each CPU.
 *
 * Context: May sleep.
 * Return: 0 or -ENOMEM.
 */
int ustack_atomic_get(void);

/**
 * ustack_atomic_put() - undo ustack_atomic_get(), after the caller's last walk
 *
 * Context: May sleep.
 */
void ustack_atomic_put(void);

/**
 * struct ustack_start - a frame to go on from, in place of the task's registers
 * @ip: a return address
 * @sp: the stack pointer once that call has returned
 * @fp: the frame pointer then
 */
struct ustack_start {
	u64	ip;
	u64	sp;
	u64	fp;
};

/**
 * ustack_walk_atomic() - walk the current task's user stack now, in any context
 * @from: the first frame, or NULL for where the task entered the kernel
 * @opts: as for ustack_walk_task()
 * @frames: likewise
 * @frame_size: likewise
 * @max_frames: likewise
 * @end: likewise
 *
 * It never sleeps, allocates, waits for a lock or has a page read in, and its
 * work is bounded. Where a table is not ready it goes on by frame pointer, unless
 * the file is known to keep none. It then ends with %USTACK_END_WOULD_WAIT, and
 * has the table compiled in the background.
 *
 * Context: Any in which RCU is watching, NMI included.
 * Return: The number of frames written; -EINVAL or -E2BIG as for
 * ustack_walk_task(); -EAGAIN if the task's registers are being changed, too
 * little of the kernel stack is left, three walks are under way on this CPU, or
 * ustack_atomic_get() was not called.
 */
int ustack_walk_atomic(const struct ustack_start *from, const struct ustack_opts *opts,
		       void *frames, size_t frame_size, unsigned int max_frames,
		       enum ustack_end *end);

/**
 * ustack_prepare_start() - have tables compiled before any walk lacks them
 *
 * That is done for all that processes have mapped now, and for what is given to
 * ustack_prepare_mapping(), in the cache's free room. While such a file stays
 * mapped, it is compiled again after it has changed or its table was reclaimed.
 *
 * Context: May sleep. Between ustack_atomic_get() and ustack_atomic_put().
 */
void ustack_prepare_start(void);

/**
 * ustack_prepare_stop() - undo ustack_prepare_start()
 *
 * Context: May sleep.
 */
void ustack_prepare_stop(void);

/**
 * ustack_prepare_mapping() - have the table of a new mapping compiled
 * @vma: the mapping
 *
 * Context: After ustack_prepare_start(), with mmap_lock held. Does not sleep.
 */
void ustack_prepare_mapping(struct vm_area_struct *vma);

#endif /* _LINUX_USTACK_H */
