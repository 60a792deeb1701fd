// SPDX-License-Identifier: GPL-2.0
/* Different files that look alike. USTACK_IMAGE is one that test_hazards.py made for the case. */
#include <linux/btrfs.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include "library.h"
#include "mounts.h"

static int tracer;

static void start(void)
{
	enter_scratch();
	tracer = TRACER();
}

static struct stat status(const char *path)
{
	struct stat result;

	TRY(stat(path, &result));
	return result;
}

static bool look_alike(struct stat a, struct stat b)
{
	return a.st_ino == b.st_ino && a.st_size == b.st_size &&
	       !memcmp(&a.st_ctim, &b.st_ctim, sizeof(a.st_ctim)) &&
	       !memcmp(&a.st_mtim, &b.st_mtim, sizeof(a.st_mtim));
}

/* Each takes the other's place in memory, gives its own rules, and has an entry in the cache. */
static void check_told_apart(const char *narrow, const char *wide)
{
	cache_library(narrow, tracer);
	cache_library(wide, tracer);
	check_library(narrow, tracer);
	check_library(wide, tracer);
}

/* The second image gets the first's device, and its inode may well get the same address. */
static void check_successive_images(const char *type)
{
	struct stat first;

	mount_loop(built(text("narrow.%s", type)), "first", type, NULL);
	first = status("first/library.so");
	cache_library("first/library.so", tracer);
	TRY(umount("first"));
	mount_loop(built(text("wide.%s", type)), "second", type, NULL);
	CHECK(look_alike(first, status("second/library.so")));
	cache_library("second/library.so", tracer);
}

CASE(squashfs_images_share_no_rules)
{
	start();
	check_successive_images("squashfs");
}

CASE(erofs_images_share_no_rules)
{
	start();
	check_successive_images("erofs");
}

static void mount_with_inode_share(void)
{
	start();
	mount_loop(getenv("USTACK_IMAGE"), "erofs", "erofs", "inode_share,domain_id=ustack");
	/* erofs drops the option if the image does not suit it. */
	CHECK(strstr(read_file("/proc/self/mounts", NULL), "inode_share"));
}

CASE(files_under_inode_share_share_no_rules)
{
	mount_with_inode_share();
	check_told_apart("erofs/narrow.so", "erofs/wide.so");
}

CASE(nor_do_they_through_an_overlay)
{
	struct library old;

	mount_with_inode_share();
	TRY(mkdir("upper", 0755));
	TRY(mkdir("work", 0755));
	TRY(mkdir("overlay", 0755));
	TRY(mount("none", "overlay", "overlay", 0, "lowerdir=erofs,upperdir=upper,workdir=work"));
	check_told_apart("overlay/narrow.so", "overlay/wide.so");

	/* What is mapped is no longer what its name leads to. */
	old = open_library("overlay/narrow.so");
	write_library("overlay/narrow.so", WIDE);
	usleep(50000);
	CHECK_WHOLE(trace_through(&old, tracer), &entered);
	close_library(&old);
	check_library("overlay/narrow.so", tracer);
}

static void make_subvolume(const char *name)
{
	struct btrfs_ioctl_vol_args arguments = {};
	int top = TRY(open("btrfs", O_RDONLY));

	strcpy(arguments.name, name);
	TRY(ioctl(top, BTRFS_IOC_SUBVOL_CREATE, &arguments));
	close(top);
}

/* Files that are last changed in the same tick get the same times. */
static bool try_making_twins(void)
{
	static const struct timespec times[2];

	unlink("btrfs/a/library.so");
	unlink("btrfs/b/library.so");
	write_library("btrfs/a/library.so", NARROW);
	write_library("btrfs/b/library.so", WIDE);
	TRY(utimensat(AT_FDCWD, "btrfs/a/library.so", times, 0));
	TRY(utimensat(AT_FDCWD, "btrfs/b/library.so", times, 0));
	return look_alike(status("btrfs/a/library.so"), status("btrfs/b/library.so"));
}

CASE(btrfs_subvolumes_share_no_rules)
{
	start();
	mount_loop_writable(getenv("USTACK_IMAGE"), "btrfs", "btrfs");
	make_subvolume("a");
	make_subvolume("b");
	WAIT_UNTIL(try_making_twins());
	check_told_apart("btrfs/a/library.so", "btrfs/b/library.so");
}

/* FAT makes its inode numbers up as files are looked up, and keeps no change time. */
CASE(a_file_with_no_certain_identity_is_walked_and_not_cached)
{
	static const struct timespec long_ago[] = { { 1000000000, 0 }, { 1000000000, 0 } };
	long files;

	start();
	mount_loop_writable(getenv("USTACK_IMAGE"), "written", "msdos");
	write_library("written/library.so", NARROW);
	TRY(utimensat(AT_FDCWD, "written/library.so", long_ago, 0));
	TRY(umount("written"));
	mount_loop(getenv("USTACK_IMAGE"), "fat", "msdos", NULL);
	/* So it is not its age that keeps it out. */
	CHECK_EQ(status("fat/library.so").st_ctime, long_ago[1].tv_sec);

	check_traced_whole(tracer);
	files = counter("cache_files");
	check_library("fat/library.so", tracer);
	check_library("fat/library.so", tracer);
	CHECK_EQ(counter("cache_files"), files);
}

CASE(files_on_virtiofs_and_ramfs_and_in_a_memfd_are_cached)
{
	const char *memfd;

	reload();
	start();
	cache_library(built("../tracer/narrow.so"), tracer);

	TRY(mkdir("ramfs", 0755));
	TRY(mount("none", "ramfs", "ramfs", 0, NULL));
	write_library("ramfs/library.so", WIDE);
	cache_library("ramfs/library.so", tracer);

	memfd = strdup(text("/proc/self/fd/%ld", TRY(memfd_create("library", 0))));
	write_library(memfd, NARROW);
	cache_library(memfd, tracer);
}
