/* SPDX-License-Identifier: GPL-2.0 OR MIT */
#ifndef SYNCS_WIRE_H
#define SYNCS_WIRE_H

#include <linux/types.h>

#define MAX_FRAMES	128

/* A call of fsync(), or the stack for the calls that have the same cookie. */
struct record {
	__u64	cookie;
	__u32	tid;
	__u32	is_stack;
	__u32	fd;		/* of a call */
	__u32	end;		/* of a stack, whose frames follow */
};

#endif /* SYNCS_WIRE_H */
