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
	/* While this is set, a read holds the server, which answers it afterwards. */
	bool paused;
	unsigned int delayed;
};

/* @flags is FUSE_ASYNC_READ, which libfuse sets by default, or 0. */
struct fuse_server *mount_fuse(const char *folder, enum build build, uint32_t flags);

/* The same, with other bytes than a library's. */
struct fuse_server *serve_image(const char *folder, const struct image *contents, uint32_t flags);

#endif /* HAZARDS_FUSE_SERVER_H */
