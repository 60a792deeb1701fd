/* SPDX-License-Identifier: GPL-2.0 */
#ifndef HAZARDS_FUSE_SERVER_H
#define HAZARDS_FUSE_SERVER_H

/*
 * A FUSE filesystem in which every name is one library, with the same inode
 * number, generation, size and times whichever build it serves.
 */
#include <linux/fuse.h>

#include "library.h"

/* Shared with the server's process. */
struct fuse_server {
	pid_t pid;
	uint32_t flags;
	/* While this is set, reads are taken and never answered. */
	bool silent;
	unsigned int ignored;
};

/* @flags is FUSE_ASYNC_READ, which libfuse sets by default, or 0. */
struct fuse_server *mount_fuse(const char *folder, enum build build, uint32_t flags);

#endif /* HAZARDS_FUSE_SERVER_H */
