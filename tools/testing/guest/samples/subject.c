// SPDX-License-Identifier: GPL-2.0
/*
 * A program for the samples to trace. It does what each line of its input says,
 * and answers with its thread ID and the shadow stack that it had meanwhile.
 */
#include <time.h>

#include "assembly.h"
#include "shadow.h"

static char line[4096];

static void call(void)
{
	shadow_syscall(NULL, SYS_getppid, 0, 0, 0, 0);
}

static void call_beyond_a_guess(void)
{
	call_without_table(call);
}

static void spin(void)
{
	shadow_spin(3000000);
}

static void nap(void)
{
	struct timespec time = { .tv_nsec = 20000000 };

	shadow_syscall(NULL, SYS_nanosleep, (long)&time, 0, 0, 0);
}

static void sync_all(void)
{
	shadow_syscall(NULL, SYS_sync, 0, 0, 0, 0);
}

static void insert_module(void)
{
	int fd = open(strchr(line, ' ') + 1, O_RDONLY);

	if (shadow_syscall(NULL, SYS_finit_module, fd, (long)"", 0, 0)) {
		perror(line);
		exit(1);
	}
	close(fd);
}

static void insert_module_beyond_a_guess(void)
{
	call_without_table(insert_module);
}

static void *act(void *deed)
{
	descend(4, deed);
	printf("%d", gettid());
	for (unsigned int i = 0; i < entered.nr; i++)
		printf(" %lu", entered.address[i]);
	printf("\n");
	return NULL;
}

static const struct deed {
	const char *name;
	void (*run)(void);
	bool in_thread;
} deeds[] = {
	{ "call", call, false },
	{ "thread", call, true },
	{ "guess", call_beyond_a_guess, false },
	{ "spin", spin, false },
	{ "nap", nap, false },
	{ "sync", sync_all, false },
	{ "insmod ", insert_module_beyond_a_guess, false },
};

int main(void)
{
	setlinebuf(stdout);
	while (scanf(" %4095[^\n]", line) == 1) {
		const struct deed *deed = deeds;
		pthread_t thread;

		while (strncmp(line, deed->name, strlen(deed->name))) {
			if (++deed == deeds + ARRAY_SIZE(deeds))
				return 2;
		}
		if (!deed->in_thread)
			act(deed->run);
		else if (pthread_create(&thread, NULL, act, deed->run) || pthread_join(thread, NULL))
			return 1;
	}
	return 0;
}
