/* SPDX-License-Identifier: GPL-2.0 OR MIT */
#ifndef USTACK_ALLOCATORS_WIRE_H
#define USTACK_ALLOCATORS_WIRE_H

#define MAX_EXAMINED	4096

/* What a uprobe is on, with the arguments of that function. */
enum role {
	ROLE_RETURN,
	ROLE_MALLOC,		/* (size) */
	ROLE_CALLOC,		/* (count, size) */
	ROLE_MEMALIGN,		/* (alignment, size) */
	ROLE_POSIX_MEMALIGN,	/* (&block, alignment, size) */
	ROLE_REALLOC,		/* (block, size) */
	ROLE_REALLOCARRAY,	/* (block, count, size) */
	ROLE_FREE,		/* (block) */
	ROLE_CATCH,		/* an exception has left the call, if there was one */
	ROLE_CLEAR,		/* calloc jumps to a function that may be memset */
};

#endif /* USTACK_ALLOCATORS_WIRE_H */
