// SPDX-License-Identifier: GPL-2.0
#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <unistd.h>

#include "walk.h"

int open_memory(pid_t tid)
{
	char path[32];
	int memory;

	snprintf(path, sizeof(path), "/proc/%d/mem", tid);
	memory = open(path, O_RDWR | O_CLOEXEC);
	if (memory < 0)
		err(2, "%s", path);
	return memory;
}

/* A task that was killed meanwhile gets no frames. */
void walk_task(struct walk *walk, pid_t tid, int memory)
{
	struct ustack_walk request = {
		.size = sizeof(request),
		.mem_fd = memory,
		.tid = tid,
		.max_stack = MAX_FRAMES,
		.timeout_ms = 60000,
		.frame_size = sizeof(walk->frames[0]),
		.frames = (unsigned long)walk->frames,
	};
	static int device;

	if (!device)
		device = open("/dev/ustack", O_RDONLY | O_CLOEXEC);
	if (device < 0)
		err(2, "/dev/ustack");
	if (ioctl(device, USTACK_IOC_WALK, &request)) {
		warn("walking %d", tid);
		request.nr = 0;
	}
	walk->nr = request.nr;
	walk->end = request.end;
}

unsigned int agreeing_frames(const struct walk *walk, const struct stack *expected)
{
	unsigned int i = 0;

	while (i < walk->nr && i < expected->nr &&
	       walk->frames[i].address == expected->addresses[i])
		i++;
	return i;
}

bool walk_is(const struct walk *walk, const struct stack *expected)
{
	return walk->nr == expected->nr && agreeing_frames(walk, expected) == walk->nr &&
	       walk->end == USTACK_END_OUTERMOST;
}

/* As FILE+OFFSET, which objdump -F can find. */
static void print_place(pid_t tid, unsigned long address)
{
	unsigned long start, end, offset;
	char line[512];
	FILE *maps;

	snprintf(line, sizeof(line), "/proc/%d/maps", tid);
	maps = fopen(line, "re");
	while (maps && fgets(line, sizeof(line), maps)) {
		line[strcspn(line, "\n")] = 0;
		if (sscanf(line, "%lx-%lx %*s %lx", &start, &end, &offset) == 3 &&
		    start <= address && address < end) {
			printf(" %s+%#lx", basename(strrchr(line, ' ') + 1),
			       address - start + offset);
			fclose(maps);
			return;
		}
	}
	printf(" %#lx", address);
	if (maps)
		fclose(maps);
}

/* The frames around the first difference. */
void print_both(pid_t tid, const struct walk *walk, const struct stack *expected)
{
	unsigned int same = agreeing_frames(walk, expected);
	unsigned int first = same > 2 ? same - 2 : 0;

	printf("expected %u frames, from #%u:", expected->nr, first);
	for (unsigned int i = first; i < expected->nr && i < same + 2; i++)
		print_place(tid, expected->addresses[i]);
	printf("\n  walked %u frames, from #%u:", walk->nr, first);
	for (unsigned int i = first; i < walk->nr && i < same + 2; i++) {
		print_place(tid, walk->frames[i].address);
		printf("(method %u%s)", walk->frames[i].method,
		       walk->frames[i].flags & USTACK_FRAME_TRUSTED ? "" : "?");
	}
	printf(", end %u\n", walk->end);
}

/* Returns with the command stopped in its execve. Its threads and children are traced too. */
pid_t start_traced(char **command)
{
	long options = PTRACE_O_EXITKILL | PTRACE_O_TRACEEXEC | PTRACE_O_TRACECLONE |
		       PTRACE_O_TRACEFORK | PTRACE_O_TRACEVFORK;
	int seized[2], status;
	pid_t child;

	if (pipe2(seized, O_CLOEXEC))
		err(2, "pipe");
	child = fork();
	if (!child) {
		close(seized[1]);
		dup2(open("/dev/null", O_WRONLY | O_CLOEXEC), STDOUT_FILENO);
		if (!read(seized[0], &status, 1))
			execvp(command[0], command);
		err(2, "%s", command[0]);
	}
	if (ptrace(PTRACE_SEIZE, child, 0, options))
		err(2, "ptrace");
	close(seized[0]);
	close(seized[1]);
	if (waitpid(child, &status, 0) != child || status >> 16 != PTRACE_EVENT_EXEC)
		errx(2, "%s did not start", command[0]);
	return child;
}

/* Waking another CPU for each step takes most of the time under emulation. */
void stay_on_this_cpu(void)
{
	cpu_set_t one;

	CPU_ZERO(&one);
	CPU_SET(sched_getcpu(), &one);
	sched_setaffinity(0, sizeof(one), &one);
}
