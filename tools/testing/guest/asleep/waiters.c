// SPDX-License-Identifier: GPL-2.0
/* For comparing with gdb: optimised code whose threads sleep in the C library. */
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

static pthread_mutex_t held = PTHREAD_MUTEX_INITIALIZER;

static void *in_futex(void *unused)
{
	pthread_mutex_lock(&held);
	abort();
}

static void *in_pipe(void *unused)
{
	int ends[2];

	return (void *)(long)(pipe(ends) || read(ends[0], ends, 1));
}

static void on_signal(int number)
{
	in_pipe(NULL);
}

static void *in_handler(void *unused)
{
	signal(SIGUSR1, on_signal);
	return (void *)(long)raise(SIGUSR1);
}

int main(void)
{
	pthread_t thread;

	pthread_mutex_lock(&held);
	pthread_create(&thread, NULL, in_futex, NULL);
	pthread_create(&thread, NULL, in_pipe, NULL);
	pthread_create(&thread, NULL, in_handler, NULL);
	return pthread_join(thread, NULL);
}
