/* SPDX-License-Identifier: (GPL-2.0 WITH Linux-syscall-note) OR MIT */
#ifndef _UAPI_LINUX_USTACK_BPF_H
#define _UAPI_LINUX_USTACK_BPF_H

/*
 * What ustack_bpf.ko offers to BPF programs. Documentation/bpf.rst has more.
 *
 * Stacks arrive at the raw tracepoint ustack_stack, once for each cookie, in
 * the task that they belong to. Later releases may append arguments.
 *
 *	ustack_stack(__u64 cookie, __u32 nr, __u32 end, const __u64 *addresses)
 *
 * @nr counts the frames and @end is an enum ustack_end. @addresses is kernel
 * memory that holds the @nr addresses, innermost first.
 */

#ifdef __VMLINUX_H__
/* vmlinux.h has the types of these two headers, and clashes with them. */
#define _LINUX_IOCTL_H
#define _LINUX_TYPES_H
#ifndef __aligned_u64
#define __aligned_u64 __u64 __attribute__((aligned(8)))
#endif
#endif

#include <linux/ustack.h>

/**
 * struct ustack_bpf_walk - the options and the result of bpf_ustack_walk()
 * @frame_size: the size of one frame: see &struct ustack_frame
 * @flags: %USTACK_NO_WAIT, %USTACK_NO_GUESS and %USTACK_STACK_POINTERS
 * @stack_skip: how many innermost frames to leave out
 * @end: on return, an &enum ustack_end
 *
 * Later releases may append fields, for which zero will mean today's behaviour.
 */
struct ustack_bpf_walk {
	__u32	frame_size;
	__u32	flags;
	__u32	stack_skip;
	__u32	end;
};

/**
 * struct ustack_bpf_walk_from - what bpf_ustack_walk_atomic() takes to go on from a frame
 * @walk: the options and the result
 * @ip: the frame's return address, or 0 to start from the task's registers
 * @sp: the stack pointer once that call has returned
 * @fp: the frame pointer then
 */
struct ustack_bpf_walk_from {
	struct ustack_bpf_walk	walk;
	__u64			ip;
	__u64			sp;
	__u64			fp;
};

#ifdef __bpf__
#include <bpf/bpf_helpers.h>

/**
 * bpf_ustack_request() - ask for the current task's user stack
 *
 * Context: Any, NMI included.
 * Return: The cookie of this kernel entry, or 0 if no stack can be had. If
 * anyone asked earlier in this entry, the stack may have arrived already.
 */
__u64 bpf_ustack_request(void) __ksym;

/**
 * bpf_ustack_request_with() - as bpf_ustack_request(), with options
 * @flags: 0 or %USTACK_STACK_POINTERS
 *
 * Context: Any, NMI included.
 * Return: As bpf_ustack_request(), and 0 for an unknown flag.
 */
__u64 bpf_ustack_request_with(__u32 flags) __ksym;

/**
 * bpf_ustack_read() - copy frames of the stack that is being delivered
 * @cookie: the first argument of ustack_stack
 * @first: the index of the first frame to copy
 * @frame_size: the size of one frame: see &struct ustack_frame
 * @frames: where to write
 * @frames__sz: the size of @frames in bytes
 *
 * Context: A program attached to ustack_stack.
 * Return: The number of frames written, which is 0 past the last; -ENOENT if
 * @cookie is not being delivered here; -EINVAL for a bad @frame_size.
 */
int bpf_ustack_read(__u64 cookie, __u32 first, __u32 frame_size, void *frames,
		    __u32 frames__sz) __ksym;

/**
 * bpf_ustack_read_stack_pointers() - as bpf_ustack_read(), for stack pointers alone
 * @cookie: the first argument of ustack_stack
 * @first: the index of the first frame to copy
 * @words: where to write a __u64 for each frame
 * @words__sz: the size of @words in bytes
 *
 * Context: A program attached to ustack_stack.
 * Return: As bpf_ustack_read(); -ENODATA if the walk did not keep them.
 */
int bpf_ustack_read_stack_pointers(__u64 cookie, __u32 first, void *words,
				   __u32 words__sz) __ksym;

/**
 * bpf_ustack_walk() - walk the current task's user stack now
 * @walk: a &struct ustack_bpf_walk
 * @walk__sz: its size
 * @frames: where to write, aligned to 8 bytes
 * @frames__sz: the size of @frames in bytes
 *
 * The task may hold its own mmap_lock, as in a hook inside mmap(). The walk never
 * queues for that lock, and ends with %USTACK_END_WOULD_WAIT at a page that it
 * cannot get without it. In a hook inside a filesystem, pass %USTACK_NO_WAIT.
 *
 * Context: A sleepable program. One on a uprobe needs the tail call that
 * Documentation/bpf.rst describes.
 * Return: The number of frames written; -EINVAL for bad arguments or a task
 * that has no user stack; -E2BIG if a field that this release does not know is
 * set; -EINTR if the task was killed; -ENOMEM.
 */
int bpf_ustack_walk(void *walk, __u32 walk__sz, void *frames,
		    __u32 frames__sz) __ksym;

/**
 * bpf_ustack_walk_atomic() - as bpf_ustack_walk(), but it waits for nothing
 * @walk: a &struct ustack_bpf_walk or a &struct ustack_bpf_walk_from
 * @walk__sz: its size
 * @frames: where to write, aligned to 8 bytes
 * @frames__sz: the size of @frames in bytes
 *
 * Where a table is not ready it goes on by frame pointer, unless the file is known
 * to keep none. It then ends with %USTACK_END_WOULD_WAIT, and has the table
 * compiled in the background.
 *
 * Context: Any, NMI included.
 * Return: The number of frames written; -EINVAL or -E2BIG as for
 * bpf_ustack_walk(); -EAGAIN if the stack cannot be read at this moment, or too
 * little of the kernel's stack is left.
 */
int bpf_ustack_walk_atomic(void *walk, __u32 walk__sz, void *frames,
			   __u32 frames__sz) __ksym;

/**
 * bpf_ustack_sleep() - let the current task sleep, while it waits for its tracer
 * @milliseconds: for how long, up to 1000; 0 only asks whether the task may wait
 *
 * The sleep can end early. While it lasts, nobody can finish detaching a uprobe
 * or a sleepable program, so make a long wait of several runs of the program.
 *
 * Context: A sleepable program, or a callback of BPF's task work.
 * Return: 0; -EINTR if the task was killed or is exiting; -EINVAL for a longer time.
 */
int bpf_ustack_sleep(__u32 milliseconds) __ksym;
#endif /* __bpf__ */

#endif /* _UAPI_LINUX_USTACK_BPF_H */
