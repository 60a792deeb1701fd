// SPDX-License-Identifier: GPL-2.0
#include <sched.h>
#include <stdarg.h>
#include <sys/prctl.h>
#include <sys/utsname.h>

#include "system.h"

const char *text(const char *format, ...)
{
	static __thread char *recent[8];
	static __thread unsigned int turn;
	char **result = &recent[turn++ % ARRAY_SIZE(recent)];
	va_list arguments;

	free(*result);
	va_start(arguments, format);
	TRY(vasprintf(result, format, arguments));
	va_end(arguments);
	return *result;
}

static int open_file(const char *path, int flags)
{
	int fd = open(path, flags, 0755);

	if (fd < 0)
		FAIL("%s: %m", path);
	return fd;
}

char *read_file(const char *path, size_t *size)
{
	int fd = open_file(path, O_RDONLY);
	size_t length = 0, room, got;
	char *bytes = NULL;

	do {
		room = length + PAGE;
		bytes = realloc(bytes, length + room + 1);
		CHECK(bytes);
		got = TRY(read(fd, bytes + length, room));
		length += got;
	} while (got);
	close(fd);

	bytes[length] = '\0';
	if (size)
		*size = length;
	return bytes;
}

void write_file(const char *path, const void *bytes, size_t size)
{
	int fd = open_file(path, O_WRONLY | O_CREAT);

	CHECK_EQ(TRY(write(fd, bytes, size)), size);
	TRY(close(fd));
}

void set_file(const char *path, const char *value)
{
	write_file(path, value, strlen(value));
}

long number_in(const char *path, const char *key)
{
	char *lines = read_file(path, NULL), *rest = lines, *line;
	long number;

	do {
		line = strsep(&rest, "\n");
		if (!line)
			FAIL("%s has no %s", path, key);
	} while (strncmp(line, key, strlen(key)));
	number = strtol(line + strlen(key), NULL, 10);
	free(lines);
	return number;
}

long counter(const char *name)
{
	/* Not text(): a loop that waits for a counter would free its caller's strings. */
	char key[64];

	snprintf(key, sizeof(key), "%s ", name);
	return number_in("/sys/kernel/debug/ustack/stats", key);
}

void set_parameter(const char *name, long value)
{
	set_file(text("/sys/module/ustack/parameters/%s", name), text("%ld", value));
}

void *map(size_t size, int flags, int fd)
{
	return (void *)TRY(mmap(NULL, size, PROT_READ | PROT_WRITE,
				flags | (fd < 0 ? MAP_ANONYMOUS : 0), fd, 0));
}

void *shared(size_t size)
{
	return map(size, MAP_SHARED, -1);
}

int cpus(void)
{
	static int count;

	if (!count)
		count = sysconf(_SC_NPROCESSORS_ONLN);
	return count;
}

void pin(int cpu)
{
	cpu_set_t set;

	CPU_ZERO(&set);
	CPU_SET(cpu, &set);
	TRY(sched_setaffinity(0, sizeof(set), &set));
}

pthread_t start_thread(void *(*run)(void *), void *argument)
{
	pthread_t thread;

	CHECK_EQ(pthread_create(&thread, NULL, run, argument), 0);
	return thread;
}

void *join(pthread_t thread)
{
	void *result;

	CHECK_EQ(pthread_join(thread, &result), 0);
	return result;
}

pid_t spawn(void)
{
	pid_t child = TRY(fork());

	if (!child)
		prctl(PR_SET_PDEATHSIG, SIGKILL);
	return child;
}

int status_of(pid_t child)
{
	int status;

	TRY(TEMP_FAILURE_RETRY(waitpid(child, &status, __WALL)));
	return status;
}

void reap(pid_t child)
{
	CHECK_EQ(status_of(child), 0);
}

char state_of(pid_t tid)
{
	char *line = read_file(text("/proc/%d/stat", tid), NULL);
	char state = strrchr(line, ')')[2];

	free(line);
	return state;
}

bool sleeps_in(pid_t tid, long system_call)
{
	char *line = read_file(text("/proc/%d/syscall", tid), NULL), *end;
	bool found = strtol(line, &end, 10) == system_call && end != line;

	free(line);
	return found;
}

bool is_loaded(const char *module)
{
	return !access(text("/sys/module/%s/initstate", module), F_OK);
}

int try_load(const char *module)
{
	struct utsname kernel;
	int fd, status;

	TRY(uname(&kernel));
	fd = open_file(text("/lib/modules/%s/updates/%s.ko", kernel.release, module), O_RDONLY);
	status = syscall(SYS_finit_module, fd, "", 0) ? -errno : 0;
	close(fd);
	return status;
}

void load(const char *module)
{
	int status = is_loaded(module) ? 0 : try_load(module);

	if (status)
		FAIL("loading %s: %s", module, strerror(-status));
}

bool try_unload(const char *module)
{
	if (!syscall(SYS_delete_module, module, O_NONBLOCK))
		return true;
	if (errno != EWOULDBLOCK && errno != EBUSY)
		FAIL("unloading %s: %m", module);
	return false;
}

void unload(const char *module)
{
	WAIT_UNTIL(try_unload(module));
}

void reload(void)
{
	unload("ustack_test");
	unload("ustack");
	load("ustack");
	load("ustack_test");
}
