// SPDX-License-Identifier: GPL-2.0
#include <dlfcn.h>
#include <elf.h>
#include <libgen.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <time.h>

#include "library.h"

static void find_tables(struct image *image)
{
	const Elf64_Ehdr *header = (void *)image->bytes;
	const Elf64_Shdr *sections = (void *)(image->bytes + header->e_shoff);
	const char *names = image->bytes + sections[header->e_shstrndx].sh_offset;

	for (const Elf64_Shdr *s = sections; s < sections + header->e_shnum; s++) {
		if (!strcmp(names + s->sh_name, ".eh_frame_hdr")) {
			CHECK_EQ(s->sh_offset, s->sh_addr);
			image->tables = s->sh_offset;
		} else if (!strcmp(names + s->sh_name, ".eh_frame") ||
			   !strcmp(names + s->sh_name, ".sframe")) {
			image->tables_end = s->sh_offset + s->sh_size;
		}
	}
	CHECK(image->tables && image->tables < image->tables_end);
}

const struct image *image_of(enum build build)
{
	static struct image images[2];
	struct image *image = &images[build];
	char *program;

	if (image->bytes)
		return image;

	program = realpath("/proc/self/exe", NULL);
	image->bytes = read_file(text("%s/../tracer/%s.so", dirname(program),
				      build == WIDE ? "wide" : "narrow"), &image->size);
	free(program);
	find_tables(image);
	return image;
}

void write_library(const char *path, enum build build)
{
	write_file(path, image_of(build)->bytes, image_of(build)->size);
}

static int64_t nanoseconds(struct timespec time)
{
	return time.tv_sec * 1000000000LL + time.tv_nsec;
}

void wait_until_cacheable(const char *path)
{
	struct timespec tick, now;
	struct stat status;

	TRY(stat(path, &status));
	TRY(clock_getres(CLOCK_REALTIME_COARSE, &tick));
	WAIT_UNTIL((TRY(clock_gettime(CLOCK_REALTIME_COARSE, &now)),
		    nanoseconds(now) - nanoseconds(status.st_ctim) > 2 * nanoseconds(tick)));
}

struct library open_library(const char *path)
{
	struct library library = { .handle = dlopen(path, RTLD_NOW) };
	Dl_info info;

	if (!library.handle)
		FAIL("%s", dlerror());
	library.hop = dlsym(library.handle, "hop");
	CHECK(dladdr(library.hop, &info));
	library.base = info.dli_fbase;
	return library;
}

void close_library(struct library *library)
{
	CHECK_EQ(dlclose(library->handle), 0);
}

static __thread int tracer_to_ask;
static __thread const struct ut_record *answer;

static void ask(void)
{
	answer = trace(tracer_to_ask);
}

const struct ut_record *trace_through(struct library *library, int tracer)
{
	tracer_to_ask = tracer;
	library->hop(ask);
	return answer;
}

void check_library(const char *path, int tracer)
{
	struct library library = open_library(path);

	CHECK_WHOLE(trace_through(&library, tracer), &entered);
	close_library(&library);
}

void cache_library(const char *path, int tracer)
{
	long files;

	check_traced_whole(tracer);
	files = counter("cache_files");
	WAIT_UNTIL((check_library(path, tracer), counter("cache_files") > files));
}

static char *first_table_page(struct library *library)
{
	return library->base + (image_of(NARROW)->tables & -PAGE);
}

bool tables_are_resident(struct library *library)
{
	unsigned char resident;

	TRY(mincore(first_table_page(library), PAGE, &resident));
	return resident & 1;
}

static void nothing(void)
{
}

static bool try_evicting(struct library *library, int fd)
{
	const size_t size = first_table_page(library) + PAGE - library->base;

	TRY(madvise(library->base, size, MADV_DONTNEED));
	TRY(madvise(library->base, size, MADV_RANDOM));
	CHECK_EQ(posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED), 0);
	library->hop(nothing);
	return !tables_are_resident(library);
}

void evict_tables(struct library *library, const char *path)
{
	int fd = TRY(open(path, O_RDONLY));

	/* Read-only filesystems have no fsync(). */
	CHECK(!fsync(fd) || errno == EINVAL);
	WAIT_UNTIL(try_evicting(library, fd));
	close(fd);
}

void enter_scratch(void)
{
	image_of(NARROW);
	image_of(WIDE);
	TRY(unshare(CLONE_NEWNS));
	TRY(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL));
	TRY(mount("scratch", "/mnt", "tmpfs", MS_STRICTATIME, NULL));
	TRY(chdir("/mnt"));
}
