/* SPDX-License-Identifier: (GPL-2.0 WITH Linux-syscall-note) OR MIT */
#ifndef _UAPI_LINUX_USTACK_H
#define _UAPI_LINUX_USTACK_H

#include <linux/ioctl.h>
#include <linux/types.h>

/**
 * enum ustack_end - why a walk ended; later releases may add values
 * @USTACK_END_OUTERMOST: the last frame has no caller: the stack is whole
 * @USTACK_END_DEPTH: there are more frames than were asked for or allowed
 * @USTACK_END_NO_RULE: no table covers the last frame, and no guess held
 * @USTACK_END_UNREADABLE: the stack or a table could not be read
 * @USTACK_END_WOULD_WAIT: going on meant waiting for a page or a lock
 * @USTACK_END_BAD_TABLE: a table is damaged, too large, or leads nowhere
 * @USTACK_END_NO_MEMORY: an allocation failed
 * @USTACK_END_BUDGET: the walk did all the work that one walk may do
 * @USTACK_END_STACK_GONE: the stack that the task entered with is no more
 */
enum ustack_end {
	USTACK_END_OUTERMOST	= 0,
	USTACK_END_DEPTH	= 1,
	USTACK_END_NO_RULE	= 2,
	USTACK_END_UNREADABLE	= 3,
	USTACK_END_WOULD_WAIT	= 4,
	USTACK_END_BAD_TABLE	= 5,
	USTACK_END_NO_MEMORY	= 6,
	USTACK_END_BUDGET	= 7,
	USTACK_END_STACK_GONE	= 8,
};

/**
 * enum ustack_method - how a frame was found; later releases may add values
 * @USTACK_METHOD_REGISTERS: in the task's registers: the first frame
 * @USTACK_METHOD_SFRAME: by the SFrame table of the frame before it
 * @USTACK_METHOD_EH_FRAME: by the .eh_frame table of the frame before it
 * @USTACK_METHOD_SIGNAL: in the registers that a signal frame saved
 * @USTACK_METHOD_FRAME_POINTER: by following the frame pointer: a guess
 * @USTACK_METHOD_GUESS: by reading code that has no table and no frame pointer
 * @USTACK_METHOD_DEBUG_FRAME: by the .debug_frame table of the frame before it
 */
enum ustack_method {
	USTACK_METHOD_REGISTERS		= 0,
	USTACK_METHOD_SFRAME		= 1,
	USTACK_METHOD_EH_FRAME		= 2,
	USTACK_METHOD_SIGNAL		= 3,
	USTACK_METHOD_FRAME_POINTER	= 4,
	USTACK_METHOD_GUESS		= 5,
	USTACK_METHOD_DEBUG_FRAME	= 6,
};

/* The frame does not rest on a guess. Print the others with "?". */
#define USTACK_FRAME_TRUSTED	(1U << 0)
/* The address is where the code stopped. Otherwise it is a return address. */
#define USTACK_FRAME_EXACT	(1U << 1)
/* The address lies in a file or the vDSO, and file_offset is set. */
#define USTACK_FRAME_IN_FILE	(1U << 2)

#define USTACK_BUILD_ID_MAX	20

/**
 * struct ustack_frame - one frame of a stack
 * @address: the address in the traced process
 * @method: an &enum ustack_method
 * @flags: USTACK_FRAME_* bits
 * @file_offset: where @address lies in its file
 * @build_id_size: how many bytes of @build_id are set, or 0
 * @build_id: the file's GNU build ID, cut to %USTACK_BUILD_ID_MAX bytes
 * @stack_pointer: the stack pointer at @address, which for a caller is its value
 *	once the call has returned; 0 if the walk did not keep it
 *
 * Whoever asks for frames states their size: one of the three below, or that of
 * the whole structure. Only that much is worked out and written. Bytes past
 * the fields that the running module knows are zeroed.
 */
struct ustack_frame {
	__u64	address;
	__u32	method;
	__u32	flags;
	__u64	file_offset;
	__u32	build_id_size;
	__u8	build_id[USTACK_BUILD_ID_MAX];
	__u64	stack_pointer;
};

#define USTACK_FRAME_SIZE_ADDRESS	8	/* address alone */
#define USTACK_FRAME_SIZE_BASIC		16	/* address, method and flags */
#define USTACK_FRAME_SIZE_FILE		48	/* those, the offset and the build ID */

/* Never wait for a page or a lock: end with USTACK_END_WOULD_WAIT instead. */
#define USTACK_NO_WAIT		(1U << 0)
/* End before the first guessed frame, with USTACK_END_NO_RULE. */
#define USTACK_NO_GUESS		(1U << 1)
/* Keep each frame's stack pointer. */
#define USTACK_STACK_POINTERS	(1U << 2)

/**
 * struct ustack_walk - the argument of %USTACK_IOC_WALK
 * @size: sizeof(struct ustack_walk)
 * @flags: %USTACK_NO_WAIT, %USTACK_NO_GUESS and %USTACK_STACK_POINTERS
 * @mem_fd: /proc/PID/mem of the thread's process, open for reading
 * @tid: the thread, in the caller's PID namespace
 * @max_stack: how many frames @frames has room for
 * @stack_skip: how many innermost frames to leave out
 * @timeout_ms: the deadline, or 0 for one second
 * @frame_size: the size of one element of @frames
 * @frames: the address of an array of &struct ustack_frame
 * @nr: on return, how many frames were written
 * @end: on return, an &enum ustack_end
 *
 * The ioctl fails with EBADF if @mem_fd is not such a file, and with ESRCH if
 * @tid is not a live thread of the address space that @mem_fd was opened on.
 * Its other errors are those of ustack_walk_task().
 */
struct ustack_walk {
	__u32		size;
	__u32		flags;
	__s32		mem_fd;
	__s32		tid;
	__u32		max_stack;
	__u32		stack_skip;
	__u32		timeout_ms;
	__u32		frame_size;
	__aligned_u64	frames;
	__u32		nr;
	__u32		end;
};

/**
 * struct ustack_walk_from - what %USTACK_IOC_WALK takes to go on from a frame
 * @walk: the options and the result, with the size of this whole structure
 * @ip: the frame's return address, or 0 to start from the thread's registers
 * @sp: the stack pointer once that call has returned
 * @fp: the frame pointer then
 */
struct ustack_walk_from {
	struct ustack_walk	walk;
	__u64			ip;
	__u64			sp;
	__u64			fp;
};

/* On /dev/ustack. The size is in the structure, so the number never changes. */
#define USTACK_IOC_WALK		_IO(0xB9, 0x80)

#endif /* _UAPI_LINUX_USTACK_H */
