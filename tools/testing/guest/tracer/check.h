/* SPDX-License-Identifier: GPL-2.0 */
#ifndef TRACER_CHECK_H
#define TRACER_CHECK_H

/*
 * A program is a set of cases, and runs the one that its argument names, with
 * ustack and the test module loaded. cases.py makes a test of each.
 */
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "compiler.h"

#define PAGE ((unsigned long)getpagesize())

#ifdef __aarch64__
/* The test module raises plain interrupts in their place. */
#define HAS_NMIS	0
#define HAS_PERF_BRIDGE	0
#define STOP_KEEPS_SYSCALL 0
/* These do the same, with no arguments but SIGCHLD for the first. */
#define SYS_fork	SYS_clone
#define SYS_pause	SYS_ppoll
#define SYS_epoll_wait	SYS_epoll_pwait
#define SYS_vfork	SYS_clone
#else
#define HAS_NMIS	1
#define HAS_PERF_BRIDGE	1
#define STOP_KEEPS_SYSCALL 1
#endif

/* What /proc tells of a task that a signal has stopped after a system call. */
#define STOPPED_IN(number) (STOP_KEEPS_SYSCALL ? (number) : -1)

void add_case(const char *name, void (*run)(void));

#define CASE(name)							\
	static void name(void);						\
	static void __constructor add_##name(void) { add_case(#name, name); } \
	static void name(void)

_Noreturn void fail_at(const char *file, int line, const char *format, ...) __printf(3, 4);
long check_call(const char *file, int line, const char *text, long result);

#define FAIL(...) fail_at(__FILE__, __LINE__, __VA_ARGS__)

#define CHECK(condition) ((condition) ? (void)0 : FAIL("not so: %s", #condition))

#define CHECK_OP(left, op, right) ({						\
	long _left = (long)(left), _right = (long)(right);			\
										\
	if (!(_left op _right))							\
		FAIL("not so: %s %s %s, with %ld (%#lx) and %ld (%#lx)",	\
		     #left, #op, #right, _left, _left, _right, _right);		\
})

#define CHECK_EQ(left, right) CHECK_OP(left, ==, right)

/* A call that must not return -1. */
#define TRY(call) check_call(__FILE__, __LINE__, #call, (long)(call))

/* The limit only turns a hang into a message. */
#define WAIT_UNTIL(condition) ({					\
	double _deadline = seconds() + scale(60, 300);			\
									\
	while (!(condition)) {						\
		if (seconds() > _deadline)				\
			FAIL("waited in vain for %s", #condition);	\
		usleep(2000);						\
	}								\
})

double seconds(void);

/* @full under make stress, else @quick. */
long scale(long quick, long full);

/* Whether the kernel exports task_work_add(), as support.py tells. */
bool has_deferred(void);

/* Without deferred requests, end the case and have it counted as skipped. */
void needs_deferred(void);

#endif /* TRACER_CHECK_H */
