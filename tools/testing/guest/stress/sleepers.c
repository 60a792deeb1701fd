// SPDX-License-Identifier: GPL-2.0
/* Many threads that sleep with requests pending. */
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include "tracer.h"

static struct sleeper {
	pthread_t thread;
	pid_t tid;
	struct stack stack;
} *sleepers;

static long count;
static int tracer, poller, bell;
static bool rung;
static __thread struct sleeper *self;

/* epoll_wait() is never restarted, so a spurious wake-up would show as EINTR. */
static void sleep_until_rung(void)
{
	struct epoll_event event;

	CHECK_EQ(TRY(shadow_syscall(&self->stack, SYS_epoll_wait, poller, (long)&event, 1, -1)), 1);
	CHECK(READ_ONCE(rung));
}

static void *run_sleeper(void *sleeper)
{
	self = sleeper;
	self->tid = gettid();
	descend(1 + (self - sleepers) % 8, sleep_until_rung);
	return NULL;
}

static void put_to_sleep(void)
{
	struct epoll_event event = { .events = EPOLLIN };
	const size_t stack_size = 6 * PAGE;
	pthread_attr_t attributes;
	char *stacks;

	count = scale(150, 10000);
	sleepers = calloc(count, sizeof(*sleepers));
	stacks = map(count * stack_size, MAP_PRIVATE, -1);
	poller = TRY(epoll_create1(0));
	bell = TRY(eventfd(0, 0));
	TRY(epoll_ctl(poller, EPOLL_CTL_ADD, bell, &event));
	set_file("/proc/sys/kernel/threads-max", "30000");

	tracer = TRACER(.log_kb = count / 4, .frame_size = USTACK_FRAME_SIZE_BASIC);
	/* A kprobe's handler cannot sleep for memory. */
	ARM(tracer, .event = UT_KPROBE, .name = "schedule_hrtimeout_range");
	pthread_attr_init(&attributes);
	for (long i = 0; i < count; i++) {
		pthread_attr_setstack(&attributes, stacks + i * stack_size, stack_size);
		CHECK_EQ(pthread_create(&sleepers[i].thread, &attributes, run_sleeper, &sleepers[i]), 0);
	}
	WAIT_UNTIL(counts(tracer).queued + counts(tracer).refused >= (uint64_t)count);
	CHECK_EQ(counts(tracer).refused, 0);
	CHECK_EQ(counts(tracer).entered, 0);
	printf("%ld threads asleep; ustack has %ld slots in %ld bytes\n", count, counter("slots"),
	       counter("slot_bytes"));
	CHECK_OP(counter("slots"), >=, count);
}

static void wake_all(void)
{
	WRITE_ONCE(rung, true);
	TRY(eventfd_write(bell, 1));
	for (long i = 0; i < count; i++)
		join(sleepers[i].thread);
}

static notrace int by_tid(const void *left, const void *right)
{
	return ((struct sleeper *)left)->tid - ((struct sleeper *)right)->tid;
}

CASE(each_gets_its_stack_on_waking)
{
	struct log log;

	put_to_sleep();
	wake_all();
	log = take(tracer);
	CHECK_EQ(log.stacks.nr, count);
	check_balance(&log, true);

	qsort(sleepers, count, sizeof(*sleepers), by_tid);
	for (long i = 0; i < count; i++) {
		struct sleeper key = { .tid = log.stacks.at[i]->tid };

		self = bsearch(&key, sleepers, count, sizeof(key), by_tid);
		CHECK_WHOLE(log.stacks.at[i], &self->stack);
	}
	WAIT_UNTIL(counter("slots") < count / 2);
}

CASE(rmmod_neither_waits_for_them_nor_wakes_them)
{
	double start;

	put_to_sleep();
	close(tracer);
	unload("ustack_test");
	start = seconds();
	CHECK(try_unload("ustack"));
	printf("rmmod took %.2f s\n", seconds() - start);

	/* They wake under a new load, which knows nothing of their requests. */
	load("ustack");
	load("ustack_test");
	tracer = TRACER();
	wake_all();
	CHECK_EQ(counts(tracer).entered, 0);
	check_traced_whole(tracer);
}
