// SPDX-License-Identifier: GPL-2.0
#include "walk.h"

struct sleeper *sleeper;

int open_memory(pid_t pid)
{
	return TRY(open(text("/proc/%d/mem", pid), O_RDONLY));
}

struct walked *prepare(int mem_fd, pid_t tid)
{
	static __thread struct walked walked;

	memset(&walked, 0, sizeof(walked));
	walked.arguments = (struct ustack_walk){
		.size = sizeof(walked.arguments),
		.mem_fd = mem_fd,
		.tid = tid,
		.max_stack = ROOM,
		/* An emulated CPU can stall for long. */
		.timeout_ms = 30000,
		.frame_size = sizeof(*walked.frames),
		.frames = (uintptr_t)walked.frames,
	};
	return &walked;
}

int try_walk(struct walked *walked)
{
	static int device;

	if (!device)
		device = TRY(open("/dev/ustack", O_RDONLY));
	if (shadow_syscall(NULL, SYS_ioctl, device, USTACK_IOC_WALK, (long)walked, 0) < 0)
		return errno;
	return 0;
}

struct walked *walk(int mem_fd, pid_t tid)
{
	struct walked *walked = prepare(mem_fd, tid);

	CHECK_EQ(try_walk(walked), 0);
	return walked;
}

bool has_part(const struct walked *walked, const struct stack *expected, unsigned int skip,
	      unsigned int nr)
{
	for (unsigned int i = 0; i < nr; i++) {
		const struct ustack_frame *frame = &walked->frames[i];
		uint64_t address = expected->address[skip + i];

		if (address ? frame->address != address : !is_spinning(frame->address))
			return false;
		if (!(frame->flags & USTACK_FRAME_TRUSTED))
			return false;
	}
	return walked->arguments.nr == nr;
}

bool is_whole(const struct walked *walked, const struct stack *expected)
{
	return walked->arguments.end == USTACK_END_OUTERMOST &&
	       has_part(walked, expected, 0, expected->nr);
}

long sleep_in(long number, long a, long b, long c)
{
	WRITE_ONCE(sleeper->tid, gettid());
	return shadow_syscall(&sleeper->stack, number, a, b, c, 0);
}

void wait_until_asleep(struct sleeper *which, long number)
{
	WAIT_UNTIL(READ_ONCE(which->tid) && sleeps_in(which->tid, number));
	which->mem_fd = open_memory(which->tid);
}

struct sleeper *start_sleeper(void (*run)(void), long number)
{
	sleeper = shared(sizeof(*sleeper));
	if (!spawn()) {
		descend(10, run);
		_exit(0);
	}
	wait_until_asleep(sleeper, number);
	return sleeper;
}

void pause_forever(void)
{
	for (;;)
		sleep_in(SYS_pause, 0, 0, 0);
}

static long switches(pid_t tid)
{
	const char *status = text("/proc/%d/status", tid);

	return number_in(status, "voluntary_ctxt_switches:") +
	       number_in(status, "nonvoluntary_ctxt_switches:");
}

void check_undisturbed(const struct sleeper *which)
{
	long before = switches(which->tid);
	char state = state_of(which->tid);
	struct walked *walked = walk(which->mem_fd, which->tid);

	CHECK_EQ(walked->arguments.end, USTACK_END_OUTERMOST);
	CHECK_EQ(walked->arguments.nr, which->stack.nr);
	CHECK(is_whole(walked, &which->stack));
	usleep(20000);
	CHECK_EQ(switches(which->tid), before);
	CHECK_EQ(state_of(which->tid), state);
}
