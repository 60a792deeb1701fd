// SPDX-License-Identifier: GPL-2.0
/*
 * What the stepper steps through: many shapes of frame, in few instructions.
 * With an argument it also makes a thread and children.
 */
#define _GNU_SOURCE
#include <alloca.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "../frame.h"

static char other_stack[65536];

FRAME int leaf(int n)
{
	return n + 1;
}

FRAME int tail_call(int n)
{
	return leaf(n * 3);
}

FRAME int saves_registers(int a, int b, int c, int d, int e, int f, int g, int h)
{
	return leaf(a) * b + leaf(c) * d + leaf(e) * f + leaf(g) * h;
}

FRAME int recurses(int n)
{
	int result = n < 2 ? n : recurses(n - 1) + recurses(n - 2);

	KEEP();
	return result;
}

FRAME int returns_early(int n)
{
	char pad[70000];

	if (n & 1)
		return 0;
	ESCAPE(pad);
	return leaf(n) + 1;
}

FRAME int allocates(int n)
{
	char *block = alloca(n);

	ESCAPE(block);
	return leaf(n) + 1;
}

FRAME int realigns(int n)
{
	_Alignas(64) char aligned[64];
	char variable[n];

	ESCAPE(aligned);
	ESCAPE(variable);
	return saves_registers(n, 2, 3, 4, 5, 6, 7, 8) + 1;
}

FRAME int variadic(int count, ...)
{
	va_list arguments;
	int sum = 0;

	va_start(arguments, count);
	while (count--)
		sum += leaf(va_arg(arguments, int));
	va_end(arguments);
	return sum;
}

FRAME int compare(const void *a, const void *b)
{
	return leaf(*(const int *)a) - leaf(*(const int *)b);
}

FRAME void inner_handler(int number)
{
	leaf(number);
	KEEP();
}

FRAME void outer_handler(int number)
{
	kill(getpid(), SIGUSR2);
	KEEP();
}

FRAME void takes_signals(void)
{
	struct sigaction outer = { .sa_handler = outer_handler };
	struct sigaction inner = { .sa_handler = inner_handler, .sa_flags = SA_ONSTACK };
	stack_t stack = { .ss_sp = other_stack, .ss_size = sizeof(other_stack) };

	sigaltstack(&stack, NULL);
	sigaction(SIGUSR1, &outer, NULL);
	sigaction(SIGUSR2, &inner, NULL);
	kill(getpid(), SIGUSR1);
	KEEP();
}

FRAME void *thread_body(void *unused)
{
	recurses(2);
	return NULL;
}

FRAME int clone_body(void *unused)
{
	recurses(2);
	return 0;
}

FRAME void makes_tasks(void)
{
	pthread_t thread;

	pthread_create(&thread, NULL, thread_body, NULL);
	pthread_join(thread, NULL);
	clone(clone_body, other_stack + sizeof(other_stack), SIGCHLD, NULL);
	wait(NULL);
	if (!vfork())
		_exit(0);
	wait(NULL);
	if (!fork())
		_exit(0);
	wait(NULL);
}

int main(int argc, char **argv)
{
	int values[] = { 3, 1, 2 };
	struct timespec now;

	tail_call(strlen(argv[0]));
	recurses(3);
	returns_early(1);
	returns_early(2);
	allocates(100);
	realigns(40);
	variadic(7, 1, 2, 3, 4, 5, 6, 7);
	qsort(values, 3, sizeof(values[0]), compare);
	clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
	takes_signals();
	if (argc > 1)
		makes_tasks();
	return 0;
}
