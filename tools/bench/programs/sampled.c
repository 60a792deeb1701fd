// SPDX-License-Identifier: GPL-2.0
/*
 * sampled none | idle | brief | fp | fp,defer | dwarf | rehearse PERIOD COMMAND...
 *
 * Runs a command between two marks for instructions.c, under the event that
 * "perf record -e cpu-clock -c PERIOD --call-graph MODE" opens. perf itself takes
 * longer to start than the commands take to run. The guest has one CPU.
 *
 * With none, idle and brief there is no event. idle is for commands that mostly
 * sleep, and does without keep_cpu_busy(). brief does not wait for work that the
 * kernel has put off, since a timer of the whole CPU would go on firing meanwhile.
 *
 * A rehearsal takes no samples. Afterwards it reads each file that the command had
 * mapped as code, so that their tables are in the page cache.
 *
 * Prints the number of samples, of user stacks, and of frames in those. Deferred
 * samples from one entry into the kernel share a stack.
 */
#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <linux/perf_event.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/personality.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "plugin.h"

/* The C library's kernel headers are older than deferred call chains. */
#define DEFER_CALLCHAIN		(1ULL << 38)
#define DEFER_OUTPUT		(1ULL << 39)
#define RECORD_DEFERRED		22
#define CONTEXT_DEFERRED	(-640)

/* What perf asks for in dwarf mode. */
#define DWARF_REGISTERS		0xff0fff
#define DWARF_STACK_BYTES	8192

#ifdef __aarch64__
#define PAUSE			"isb"
#else
#define PAUSE			"pause"
#endif

#define PAGE			4096
#define LARGEST_RECORD		65536
/* For work that the kernel has put off. An idle guest's clock jumps, so this takes no time. */
#define SETTLE_SECONDS		2

struct deferred_record {
	struct perf_event_header header;
	uint64_t cookie, frames;
};

struct sample_record {
	struct perf_event_header header;
	uint64_t ip, thread, time, nr, chain[];
};

struct mapping_record {
	struct perf_event_header header;
	uint64_t thread, address, size, offset, device, inode, generation, flags;
	char path[];
};

/* A deferred sample has a marker and a cookie in place of its user stack. */
static uint64_t user_frames(const struct sample_record *sample)
{
	if (sample->nr >= 2 && sample->chain[sample->nr - 2] == (uint64_t)CONTEXT_DEFERRED)
		return 0;
	for (uint64_t i = 0; i < sample->nr; i++)
		if (sample->chain[i] == (uint64_t)PERF_CONTEXT_USER)
			return sample->nr - i - 1;
	return 0;
}

static void set_flags(struct perf_event_attr *attr, uint64_t more)
{
	char *bits = (char *)attr + offsetof(struct perf_event_attr, read_format) + 8;
	uint64_t flags;

	memcpy(&flags, bits, sizeof(flags));
	flags |= more;
	memcpy(bits, &flags, sizeof(flags));
}

/* The buffer holds a whole recording, so no reader runs beside the command. */
static struct perf_event_mmap_page *record(pid_t pid, const char *mode, long period)
{
	struct perf_event_attr attr = {
		.size = sizeof(attr),
		.type = PERF_TYPE_SOFTWARE,
		.config = PERF_COUNT_SW_CPU_CLOCK,
		.sample_period = period,
		.sample_type = PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME |
			       PERF_SAMPLE_CALLCHAIN,
		.disabled = 1,
		.enable_on_exec = 1,
		.inherit = 1,
		.sample_id_all = 1,
		.mmap = 1,
		.mmap2 = 1,
		.comm = 1,
		.task = 1,
	};
	size_t bytes = 32 << 20;
	void *ring;
	int fd;

	if (!strcmp(mode, "fp,defer")) {
		set_flags(&attr, DEFER_CALLCHAIN | DEFER_OUTPUT);
	} else if (!strcmp(mode, "dwarf")) {
		attr.sample_type |= PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER;
		attr.sample_regs_user = DWARF_REGISTERS;
		attr.sample_stack_user = DWARF_STACK_BYTES;
		attr.exclude_callchain_user = 1;
		bytes = 256 << 20;
	} else if (!strcmp(mode, "rehearse")) {
		attr.config = PERF_COUNT_SW_DUMMY;
		bytes = 1 << 20;
	} else if (strcmp(mode, "fp")) {
		errx(2, "no such mode: %s", mode);
	}
	fd = syscall(SYS_perf_event_open, &attr, pid, 0, -1, 0);
	if (fd < 0)
		err(1, "perf_event_open");
	ring = mmap(NULL, PAGE + bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (ring == MAP_FAILED)
		err(1, "mmap");
	return ring;
}

/* Mappings such as [vdso] have no file. */
static void read_into_page_cache(const char *path)
{
	int fd = open(path, O_RDONLY);
	char byte;

	if (fd < 0)
		return;
	for (off_t at = 0; pread(fd, &byte, 1, at) > 0; at += PAGE)
		;
	close(fd);
}

static void read_records(const struct perf_event_mmap_page *ring, bool is_rehearsal)
{
	uint64_t samples = 0, stacks = 0, frames = 0;

	if (ring && ring->data_head + LARGEST_RECORD > ring->data_size)
		errx(1, "the buffer is full");
	for (uint64_t at = 0; ring && at < ring->data_head;) {
		const struct perf_event_header *header = (void *)ring + PAGE + at;

		if (header->type == PERF_RECORD_SAMPLE) {
			uint64_t found = user_frames((const void *)header);

			samples++;
			stacks += found > 0;
			frames += found;
		} else if (header->type == RECORD_DEFERRED) {
			stacks++;
			frames += ((const struct deferred_record *)header)->frames;
		} else if (header->type == PERF_RECORD_MMAP2 && is_rehearsal) {
			read_into_page_cache(((const struct mapping_record *)header)->path);
		} else if (header->type == PERF_RECORD_THROTTLE) {
			errx(1, "the kernel throttled the event");
		}
		at += header->size;
	}
	printf("%lu %lu %lu\n", samples, stacks, frames);
}

/* The child waits for SIGCONT. Its addresses are fixed, so that its page faults are too. */
static pid_t prepare(char **command)
{
	pid_t pid = fork();

	if (!pid) {
		personality(ADDR_NO_RANDOMIZE);
		dup2(open("/dev/null", O_WRONLY), STDOUT_FILENO);
		raise(SIGSTOP);
		execvp(command[0], command);
		err(127, "%s", command[0]);
	}
	if (pid < 0 || waitpid(pid, NULL, WUNTRACED) < 0)
		err(1, "fork");
	return pid;
}

/*
 * While the command waits for the host's files, the clock would jump from timer
 * to timer, and the kernel would do hours of housekeeping. This task fills those
 * waits with user-mode instructions, which are not counted. QEMU is slow to
 * run PAUSE, so few timer ticks pass however long the host takes.
 */
static pid_t keep_cpu_busy(void)
{
	pid_t pid = fork();

	while (!pid)
		asm volatile(PAUSE);
	if (pid < 0 || sched_setscheduler(pid, SCHED_IDLE, &(struct sched_param) {}))
		err(1, "cannot start an idle task");
	return pid;
}

int main(int argc, char **argv)
{
	struct perf_event_mmap_page *ring = NULL;
	pid_t command, filler;
	bool may_idle, is_brief;
	int status;

	if (argc < 4)
		errx(2, "usage: sampled MODE PERIOD COMMAND...");
	command = prepare(argv + 3);
	may_idle = !strcmp(argv[1], "idle");
	is_brief = !strcmp(argv[1], "brief");
	if (!may_idle && !is_brief && strcmp(argv[1], "none"))
		ring = record(command, argv[1], atol(argv[2]));
	sleep(is_brief ? 0 : SETTLE_SECONDS);
	filler = may_idle ? 0 : keep_cpu_busy();

	mark();
	kill(command, SIGCONT);
	waitpid(command, &status, 0);
	if (filler)
		kill(filler, SIGKILL);
	sleep(is_brief ? 0 : SETTLE_SECONDS);
	mark();

	if (status)
		errx(1, "%s failed", argv[3]);
	read_records(ring, !strcmp(argv[1], "rehearse"));
	return 0;
}
