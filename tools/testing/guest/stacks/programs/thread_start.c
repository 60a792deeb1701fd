// SPDX-License-Identifier: GPL-2.0
/* Prints the offset in libc of a thread's outermost frame, as libgcc's unwinder finds it. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <execinfo.h>
#include <pthread.h>
#include <stdio.h>

static void *report(void *unused)
{
	void *frames[16];
	void *last = frames[backtrace(frames, 16) - 1];
	Dl_info object;

	dladdr(last, &object);
	printf("%td\n", last - object.dli_fbase);
	return NULL;
}

int main(void)
{
	pthread_t thread;

	return pthread_create(&thread, NULL, report, NULL) || pthread_join(thread, NULL);
}
