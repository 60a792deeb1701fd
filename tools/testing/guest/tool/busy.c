// SPDX-License-Identifier: GPL-2.0
/* Uses known amounts of CPU time in a thread, a child and the kernel. */
#include <fcntl.h>
#include <sys/wait.h>
#include <time.h>

#include "known.h"

static char buffer[1 << 20];
static int zero;

static FRAME void compute(void)
{
	for (int i = 0; i < 1000000; i++)
		asm volatile("");
}

static FRAME void read_zeros(void)
{
	MUST(read(zero, buffer, sizeof(buffer)) > 0);
}

static __always_inline void repeat(void (*work)(void), long milliseconds)
{
	struct timespec used;

	do {
		work();
		clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
	} while (used.tv_sec * 1000 + used.tv_nsec / 1000000 < milliseconds);
}

static FRAME void *heavy_thread(void *unused)
{
	repeat(compute, 1500);
	return NULL;
}

static FRAME void light_child(void)
{
	repeat(compute, 500);
}

static FRAME void *kernel_thread(void *unused)
{
	repeat(read_zeros, 500);
	return NULL;
}

int main(void)
{
	zero = open("/dev/zero", O_RDONLY);
	if (!fork()) {
		light_child();
		_exit(0);
	}
	wait(NULL);
	pthread_join(start(heavy_thread), NULL);
	pthread_join(start(kernel_thread), NULL);
	return 7;
}
