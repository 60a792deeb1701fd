// SPDX-License-Identifier: GPL-2.0
/* opens PID: prints each file that a process opens, with its stack, until it exits. */
#include <err.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "opens.h"
#include "opens.skel.h"

/* Opens whose stacks have yet to come. A thread has at most one. */
#define MAX_WAITING 1024
static struct open_record waiting[MAX_WAITING];
static unsigned int nr_waiting;

/* A CPU keeps branch records only while a perf event asks for them. */
static bool start_branch_records(void)
{
	struct perf_event_attr attr = {
		.type = PERF_TYPE_HARDWARE,
		.size = sizeof(attr),
		.config = PERF_COUNT_HW_CPU_CYCLES,
		.sample_type = PERF_SAMPLE_BRANCH_STACK,
		.branch_sample_type = PERF_SAMPLE_BRANCH_USER | PERF_SAMPLE_BRANCH_ANY,
	};
	bool started = false;

	for (int cpu = 0; cpu < libbpf_num_possible_cpus(); cpu++)
		started |= syscall(SYS_perf_event_open, &attr, -1, cpu, -1, 0) >= 0;
	return started;
}

/* The build ID and the offset name a frame on any machine, after the process has gone. */
static void print_frame(const struct ustack_frame *frame)
{
	printf("  %#llx ", frame->address);
	for (unsigned int i = 0; i < frame->build_id_size; i++)
		printf("%02x", frame->build_id[i]);
	if (frame->flags & USTACK_FRAME_IN_FILE)
		printf("+%#llx", frame->file_offset);
	puts(frame->flags & USTACK_FRAME_TRUSTED ? "" : " ?");
}

static void print(const struct open_record *open, const struct stack_record *stack)
{
	printf("open %s\n", open->path);
	for (unsigned int i = 0; i < open->nr_branches; i++)
		printf("  branch %#llx -> %#llx\n", open->branches[i].from, open->branches[i].to);
	for (int i = 0; stack && i < stack->nr; i++)
		print_frame(&stack->frames[i]);

	if (!stack)
		puts("  no stack");
	else if (stack->end != USTACK_END_OUTERMOST)
		printf("  cut for reason %u\n", stack->end);
}

static int take(void *unused, void *record, size_t size)
{
	const struct stack_record *stack = record;
	const struct open_record *open = record;

	if (open->kind == KIND_OPEN) {
		if (open->cookie && nr_waiting < MAX_WAITING)
			waiting[nr_waiting++] = *open;
		else
			print(open, NULL);
		return 0;
	}

	/* A stack that matches none is one that another program asked for. */
	for (unsigned int i = 0; i < nr_waiting; i++) {
		if (waiting[i].cookie == stack->cookie) {
			print(&waiting[i], stack);
			waiting[i] = waiting[--nr_waiting];
			break;
		}
	}
	return 0;
}

int main(int argc, char **argv)
{
	struct pollfd fds[2] = { { .events = POLLIN }, { .events = POLLIN } };
	int pid = argc == 2 ? atoi(argv[1]) : 0;
	struct ring_buffer *ring;
	struct opens *bpf;

	if (pid <= 0)
		errx(2, "usage: opens PID");
	fds[0].fd = syscall(SYS_pidfd_open, pid, 0);
	if (fds[0].fd < 0)
		err(1, "process %d", pid);

	bpf = opens__open_and_load();
	if (!bpf)
		errx(1, "cannot load the BPF programs: it takes root, and modprobe ustack_bpf");
	ring = ring_buffer__new(bpf_map__fd(bpf->maps.records), take, NULL, NULL);
	if (!ring || opens__attach(bpf))
		err(1, "cannot attach the BPF programs");
	fds[1].fd = ring_buffer__epoll_fd(ring);

	setlinebuf(stdout);
	if (!start_branch_records())
		puts("this CPU has no branch records; carrying on without them");
	bpf->bss->traced_pid = pid;
	printf("tracing process %d\n", pid);

	while (!fds[0].revents) {
		poll(fds, 2, -1);
		ring_buffer__consume(ring);
	}
	if (bpf->bss->lost)
		warnx("%llu records were lost", bpf->bss->lost);
	return 0;
}
