// SPDX-License-Identifier: GPL-2.0
#include <libgen.h>
#include <linux/loop.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include "mounts.h"
#include "system.h"

const char *built(const char *name)
{
	return strdup(text("%s/%s", dirname(realpath("/proc/self/exe", NULL)), name));
}

static void mount_with(const char *image, const char *folder, const char *type,
		       const char *options, bool writable)
{
	const int mode = writable ? O_RDWR : O_RDONLY;
	int control = TRY(open("/dev/loop-control", O_RDWR));
	const char *device = text("/dev/loop%ld", TRY(ioctl(control, LOOP_CTL_GET_FREE)));
	int loop = TRY(open(device, mode));
	struct loop_config config = {
		.fd = TRY(open(image, mode)),
		.info.lo_flags = LO_FLAGS_AUTOCLEAR,
	};

	TRY(ioctl(loop, LOOP_CONFIGURE, &config));
	TRY(mkdir(folder, 0755));
	TRY(mount(device, folder, type, writable ? 0 : MS_RDONLY, options));
	close(config.fd);
	close(loop);
	close(control);
}

void mount_loop(const char *image, const char *folder, const char *type, const char *options)
{
	mount_with(image, folder, type, options, false);
}

void mount_loop_writable(const char *image, const char *folder, const char *type)
{
	mount_with(image, folder, type, NULL, true);
}
