// SPDX-License-Identifier: GPL-2.0
/* A user of /dev/ustack, built against the released header. */
#include "frames.h"

static struct stack *expected;

static void sleep_for_ever(void)
{
	shadow_syscall(expected, SYS_pause, 0, 0, 0, 0);
}

CASE(a_sleeping_process_is_walked)
{
	struct ustack_frame frames[32];
	struct ustack_walk walk = {
		.size = sizeof(walk),
		.max_stack = ARRAY_SIZE(frames),
		.timeout_ms = 60000,
		.frame_size = sizeof(*frames),
		.frames = (uint64_t)frames,
	};
	const int device = TRY(open("/dev/ustack", O_RDONLY));
	uint64_t addresses[2];

	expected = shared(sizeof(*expected));
	walk.tid = spawn();
	if (!walk.tid)
		descend(4, sleep_for_ever);
	WAIT_UNTIL(sleeps_in(walk.tid, SYS_pause));
	walk.mem_fd = TRY(open(text("/proc/%d/mem", walk.tid), O_RDONLY));

	TRY(ioctl(device, USTACK_IOC_WALK, &walk));
	check_frames(frames, walk.nr, expected);
	CHECK_EQ(walk.end, USTACK_END_OUTERMOST);

	walk.flags = USTACK_NO_GUESS;
	walk.stack_skip = 1;
	walk.max_stack = ARRAY_SIZE(addresses);
	walk.frame_size = USTACK_FRAME_SIZE_ADDRESS;
	walk.frames = (uint64_t)addresses;
	TRY(ioctl(device, USTACK_IOC_WALK, &walk));
	CHECK_EQ(walk.nr, ARRAY_SIZE(addresses));
	CHECK(!memcmp(addresses, expected->address + 1, sizeof(addresses)));
	CHECK_EQ(walk.end, USTACK_END_DEPTH);
}
