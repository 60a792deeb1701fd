// SPDX-License-Identifier: GPL-2.0
/*
 * varied ACTION TIMES STACKS DEPTH
 *
 * Does one thing so many times, from so many distinct stacks of about that depth in turn.
 * The action "park" leaves a thread in each stack, prints a line, and waits for its input to end.
 */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#define keep(value)	({ asm volatile("" : : "r"(value) : "memory"); })

static void (*act)(void);
static int depth;
static pthread_barrier_t all_parked;

static void spin(void)
{
	/* About one sample at 997 Hz, if an instruction takes a nanosecond. */
	for (int i = 0; i < 333000; i++)
		keep(i);
}

static void nap(void)
{
	usleep(1);
}

static void contend(void)
{
	static pthread_mutex_t held = PTHREAD_MUTEX_INITIALIZER;
	struct timespec until;

	pthread_mutex_trylock(&held);
	clock_gettime(CLOCK_REALTIME, &until);
	until.tv_nsec = until.tv_nsec < 999000000 ? until.tv_nsec + 50000 : 999999999;
	pthread_mutex_timedlock(&held, &until);
}

static void allocate(void)
{
	static unsigned int count;
	void *block = malloc(100);

	keep(block);
	if (count++ % 10)
		free(block);
}

static void fault(void)
{
	static _Alignas(1 << 16) char page[1 << 16];

	madvise(page, sizeof(page), MADV_DONTNEED);
	page[0] = 1;
	keep(page);
}

void __attribute__((noipa)) call(void)
{
	getpgid(0);
}

static void park(void)
{
	pthread_barrier_wait(&all_parked);
	pause();
}

static void left(unsigned long path, int levels);
static void right(unsigned long path, int levels);

/* The outermost frames spell the bits of @path. */
static __always_inline void go_on(unsigned long path, int levels)
{
	if (levels)
		(path & 1 ? left : right)(path >> 1, levels - 1);
	else
		act();
	keep(path);
}

static void __attribute__((noipa)) left(unsigned long path, int levels)
{
	go_on(path, levels);
}

static void __attribute__((noipa)) right(unsigned long path, int levels)
{
	go_on(path, levels);
}

static void *descend(void *path)
{
	go_on((unsigned long)path, depth);
	return NULL;
}

int main(int count, char **words)
{
	static const struct {
		const char *name;
		void (*act)(void);
	} actions[] = {
		{ "spin", spin }, { "nap", nap }, { "contend", contend }, { "allocate", allocate },
		{ "fault", fault }, { "call", call }, { "park", park }, { NULL, NULL },
	};
	long times, stacks;

	for (int i = 0; count == 5 && actions[i].name; i++) {
		if (!strcmp(words[1], actions[i].name))
			act = actions[i].act;
	}
	if (!act)
		return 2;
	times = atol(words[2]);
	stacks = atol(words[3]);
	depth = atoi(words[4]);

	pthread_barrier_init(&all_parked, NULL, times + 1);
	for (long i = 0; i < times; i++) {
		pthread_t thread;

		if (act != park)
			descend((void *)(i % stacks));
		else if (pthread_create(&thread, NULL, descend, (void *)(i % stacks)))
			return 1;
	}
	if (act == park) {
		pthread_barrier_wait(&all_parked);
		puts("");
		fflush(stdout);
		getchar();
	}
	return 0;
}
