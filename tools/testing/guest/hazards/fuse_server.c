// SPDX-License-Identifier: GPL-2.0
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/uio.h>

#include "fuse_server.h"

#define FILE_ID		2
#define FOR_EVER	100000
/* The error by which a server says that it lacks an operation. */
#define NOT_IMPLEMENTED	38

static int device;
static const struct image *image;

static void reply(const struct fuse_in_header *request, int error, const void *body, size_t size)
{
	struct fuse_out_header header = { sizeof(header) + size, -error, request->unique };
	const struct iovec parts[] = { { &header, sizeof(header) }, { (void *)body, size } };

	CHECK(writev(device, parts, 2) > 0 || errno == ENOENT);
}

#define REPLY(request, type, ...) \
	reply(request, 0, &(struct type){ __VA_ARGS__ }, sizeof(struct type))

static struct fuse_attr attributes(uint64_t node)
{
	return (struct fuse_attr) {
		.ino = node,
		.size = image->size,
		.mode = (node == FUSE_ROOT_ID ? S_IFDIR : S_IFREG) | 0755,
		.nlink = 1,
		.ctime = 1000,
		.mtime = 1000,
	};
}

static void reply_to_read(const struct fuse_in_header *request)
{
	const struct fuse_read_in *range = (void *)(request + 1);
	size_t left = range->offset < image->size ? image->size - range->offset : 0;

	reply(request, 0, image->bytes + range->offset, left < range->size ? left : range->size);
}

static void serve(struct fuse_server *server, const struct fuse_in_header *request)
{
	switch (request->opcode) {
	case FUSE_INIT:
		REPLY(request, fuse_init_out, .major = FUSE_KERNEL_VERSION,
		      .minor = FUSE_KERNEL_MINOR_VERSION, .max_readahead = 16 * PAGE,
		      .max_write = PAGE, .flags = server->flags);
		break;
	case FUSE_LOOKUP:
		REPLY(request, fuse_entry_out, .nodeid = FILE_ID, .entry_valid = FOR_EVER,
		      .attr_valid = FOR_EVER, .attr = attributes(FILE_ID));
		break;
	case FUSE_GETATTR:
		REPLY(request, fuse_attr_out, .attr_valid = FOR_EVER,
		      .attr = attributes(request->nodeid));
		break;
	case FUSE_OPEN:
		REPLY(request, fuse_open_out, .open_flags = FOPEN_KEEP_CACHE);
		break;
	case FUSE_READ:
		if (READ_ONCE(server->paused))
			INCREMENT(server->delayed);
		while (READ_ONCE(server->paused))
			usleep(2000);
		if (READ_ONCE(server->silent))
			INCREMENT(server->ignored);
		else
			reply_to_read(request);
		break;
	case FUSE_FORGET:
	case FUSE_BATCH_FORGET:
	case FUSE_INTERRUPT:
		break;
	default:
		reply(request, NOT_IMPLEMENTED, NULL, 0);
	}
}

struct fuse_server *serve_image(const char *folder, const struct image *contents, uint32_t flags)
{
	struct fuse_server *server = shared(sizeof(*server));
	static uint64_t request[1 << 16];
	pid_t child;

	server->flags = flags;
	image = contents;
	device = TRY(open("/dev/fuse", O_RDWR));
	TRY(mkdir(folder, 0755));
	TRY(mount("library", folder, "fuse", 0,
		  text("fd=%d,rootmode=40000,user_id=0,group_id=0", device)));
	child = spawn();
	if (!child) {
		while (read(device, request, sizeof(request)) > 0 || errno == ENOENT)
			serve(server, (void *)request);
		_exit(0);
	}
	close(device);
	server->pid = child;
	return server;
}

struct fuse_server *mount_fuse(const char *folder, enum build build, uint32_t flags)
{
	return serve_image(folder, image_of(build), flags);
}
