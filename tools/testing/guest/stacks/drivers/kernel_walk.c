// SPDX-License-Identifier: GPL-2.0
#include <err.h>
#include <errno.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "kernel_walk.h"

#define RING_SIZE	(3 * getpagesize())
/* kernel.perf_event_max_stack must allow as many. */
#define MAX_STACK	510

/* The ring is read-only and written backwards, so that the newest sample is at its head. */
void open_kernel_walk(struct kernel_walk *walk, pid_t tid)
{
	struct perf_event_attr attr = {
		.size = sizeof(attr),
		.type = PERF_TYPE_SOFTWARE,
		.config = PERF_COUNT_SW_CONTEXT_SWITCHES,
		.sample_period = 1,
		.sample_type = PERF_SAMPLE_CALLCHAIN,
		.exclude_callchain_kernel = 1,
		.write_backward = 1,
		.sample_max_stack = MAX_STACK,
	};
	int event = syscall(SYS_perf_event_open, &attr, tid, -1, -1, 0);

	if (event < 0 && errno == ESRCH)
		return;
	walk->ring = mmap(NULL, RING_SIZE, PROT_READ, MAP_SHARED, event, 0);
	if (walk->ring == MAP_FAILED)
		err(2, "the switches of %d", tid);
	close(event);
}

void close_kernel_walk(struct kernel_walk *walk)
{
	if (walk->ring)
		munmap(walk->ring, RING_SIZE);
}

/* The newest sample has a header, a count, PERF_CONTEXT_USER and then the frames. */
static unsigned long sample_word(const struct perf_event_mmap_page *ring, unsigned int index)
{
	const char *data = (const char *)ring + ring->data_offset;

	return *(const unsigned long *)(data + (ring->data_head + 8 * index) % ring->data_size);
}

enum kernel_verdict judge_kernel_walk(const struct kernel_walk *walk, const struct stack *truth)
{
	unsigned int nr, found = 0;

	if (!walk->ring || sample_word(walk->ring, 3) != truth->addresses[0] ||
	    truth->nr > MAX_STACK)
		return KERNEL_UNKNOWN;

	nr = sample_word(walk->ring, 1) - 1;
	if (sample_word(walk->ring, 2 + nr) != truth->addresses[truth->nr - 1])
		return KERNEL_WRONG;
	for (unsigned int i = 0; i < truth->nr && found < nr; i++)
		found += sample_word(walk->ring, 3 + found) == truth->addresses[i];
	if (found < nr)
		return KERNEL_WRONG;
	return nr == truth->nr ? KERNEL_RIGHT : KERNEL_SKIPPED;
}
