// SPDX-License-Identifier: GPL-2.0
/*
 * Prints the mean instructions for a malloc() and its free(). With a number, prints
 * the thousands of instructions until that many forked workers have all started.
 */
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "ticks.h"

#define PAIRS 20000

static long allocate(void)
{
	long start = ticks();

	for (int i = 0; i < PAIRS; i++) {
		void *block = malloc(100);

		asm volatile("" : : "r"(block) : "memory");
		free(block);
	}
	return (ticks() - start) / PAIRS;
}

static long start_workers(int count)
{
	long start = ticks(), took;
	int started[2], dismissed[2];
	char byte = 0;

	if (pipe(started) || pipe(dismissed))
		exit(1);
	for (int i = 0; i < count; i++) {
		if (fork())
			continue;
		close(dismissed[1]);
		_exit(write(started[1], &byte, 1) != 1 || read(dismissed[0], &byte, 1));
	}
	for (int i = 0; i < count; i++) {
		if (read(started[0], &byte, 1) != 1)
			exit(1);
	}
	took = ticks() - start;

	close(dismissed[1]);
	while (wait(NULL) > 0)
		continue;
	return took / 1000;
}

int main(int count, char **words)
{
	printf("%ld\n", count > 1 ? start_workers(atoi(words[1])) : allocate());
	return 0;
}
