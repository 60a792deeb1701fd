// SPDX-License-Identifier: GPL-2.0
/* Points 5 and 6 of the contract: cancelling, and what the traced program notices. */
#include <sys/epoll.h>

#include "tracer.h"

static int tracer;
static pid_t helper_tid, canceller_tid;
static bool cancelled;

CASE(a_cancel_takes_back_a_pending_request)
{
	int other = TRACER();
	long before = counter("refused_cancelled");
	struct ut_step steps[] = {
		{ .op = UT_REQUEST },
		{ .op = UT_REQUEST, .fd = other },
		{ .op = UT_CANCEL },
		{ .op = UT_REQUEST_NMI },
	};

	tracer = TRACER();
	run_steps(tracer, steps, ARRAY_SIZE(steps));
	CHECK_EQ(steps[0].result, 0);
	CHECK_EQ(steps[3].result, -EINVAL);
	CHECK_EQ(counts(tracer).entered, 0);
	CHECK_WHOLE(one_stack(other), &entered);
	CHECK_EQ(counter("refused_cancelled"), before + 1);
}

static void *request(void *unused)
{
	CHECK_EQ(run_step(tracer, UT_REQUEST, 0).result, 0);
	return NULL;
}

static void *cancel(void *unused)
{
	WRITE_ONCE(canceller_tid, gettid());
	run_step(tracer, UT_CANCEL, 0);
	WRITE_ONCE(cancelled, true);
	return NULL;
}

CASE(a_cancel_waits_for_a_running_callback)
{
	pthread_t requester, canceller;

	tracer = TRACER(.flags = UT_CALLBACK_WAITS);
	requester = start_thread(request, NULL);
	WAIT_UNTIL(counts(tracer).entered);
	canceller = start_thread(cancel, NULL);
	WAIT_UNTIL(READ_ONCE(cancelled) ||
		   (READ_ONCE(canceller_tid) && sleeps_in(canceller_tid, SYS_ioctl)));

	/* Time for a wrong cancel to return. A right one passes however long this takes. */
	usleep(200000);
	CHECK(!READ_ONCE(cancelled));
	TRY(ioctl(tracer, UT_OPEN_GATE));
	join(canceller);
	CHECK_EQ(counts(tracer).delivered, 1);
	join(requester);
}

static void *request_until_refused(void *op)
{
	while (!run_step(tracer, (long)op, 0).result)
		;
	return NULL;
}

/* The test module warns of a callback that ends after its cancel has returned. */
CASE(no_callback_outlives_a_cancel_from_another_cpu)
{
	for (int round = 0; round < scale(10, 300); round++) {
		pthread_t threads[2];
		uint64_t calls;

		tracer = TRACER(.flags = round % 2 ? UT_CALLBACK_SLEEPS : 0, .log_kb = 4);
		threads[0] = start_thread(request_until_refused, (void *)UT_REQUEST);
		threads[1] = start_thread(request_until_refused, (void *)UT_REQUEST_NMI);
		WAIT_UNTIL(counts(tracer).delivered > 4);
		run_step(tracer, UT_CANCEL, 0);
		calls = counts(tracer).delivered;
		join(threads[0]);
		join(threads[1]);
		CHECK_EQ(counts(tracer).entered, calls);
		close(tracer);
	}
}

static void *take_three_steps(void *steps)
{
	WRITE_ONCE(helper_tid, gettid());
	run_steps(tracer, steps, 3);
	return NULL;
}

/* With all 64 registered, one of the heirs has the cancelled tracer's number. */
static void cancel_under_a_sleeper(bool heir_asks)
{
	int old = TRACER(), heirs[63];
	struct ut_step steps[] = {
		{ .op = UT_REQUEST, .fd = old },
		{ .op = UT_WAIT },
		{ .op = UT_REQUEST },
	};
	pthread_t sleeper;

	tracer = TRACER();
	for (size_t i = 1; i < ARRAY_SIZE(heirs); i++)
		heirs[i] = TRACER(.log_kb = 4);
	heirs[0] = open_device();
	if (heir_asks)
		steps[2].fd = heirs[0];

	sleeper = start_thread(take_three_steps, steps);
	WAIT_UNTIL(counts(old).queued && sleeps_in(helper_tid, SYS_ioctl));
	run_step(old, UT_CANCEL, 0);
	CHECK_EQ(register_tracer(heirs[0], (struct ut_register){}), 0);
	TRY(ioctl(tracer, UT_OPEN_GATE));
	join(sleeper);

	CHECK_EQ(steps[2].result, 0);
	CHECK_EQ(steps[2].cookie, steps[0].cookie);
	CHECK_EQ(counts(old).entered, 0);
	for (size_t i = 0; i < ARRAY_SIZE(heirs); i++)
		CHECK_EQ(counts(heirs[i]).entered, !i && heir_asks);
}

CASE(a_new_tracer_does_not_inherit_a_cancelled_ones_request)
{
	cancel_under_a_sleeper(false);
}

CASE(a_new_tracer_is_not_taken_for_a_cancelled_one)
{
	cancel_under_a_sleeper(true);
}

/* epoll_wait() is never restarted, so a spurious wake-up would show as EINTR. */
CASE(requests_cut_no_sleep_short)
{
	int poller = TRY(epoll_create1(0));
	struct epoll_event event;

	tracer = TRACER(.opts.max_stack = 1, .log_kb = 1024);
	ARM(tracer, .name = "sys_enter");
	ARM(tracer, .name = "sched_switch");
	ARM(tracer, .event = UT_NMI, .value = 2000);
	for (int i = 0; i < 10; i++) {
		double start = seconds();

		CHECK_EQ(TRY(epoll_wait(poller, &event, 1, 20)), 0);
		CHECK(seconds() - start >= 0.02);
	}
	CHECK_OP(counts(tracer).delivered, >=, 10);
}

/* All that /proc shows of the process which a walk has no business changing. */
static char *describe_self(void)
{
	static const char * const keys[] = { "VmSize:", "VmStk:", "VmLck:", "VmPin:", "Threads:",
					     "SigPnd:", "ShdPnd:", "SigBlk:" };
	static char page[1 << 14];
	int fd = TRY(open("/proc/self/maps", O_RDONLY));
	size_t length = 0, got;

	while ((got = TRY(read(fd, page + length, sizeof(page) / 2 - length))))
		length += got;
	close(fd);
	length += sprintf(page + length, "free descriptor %d\n", fd);
	for (size_t i = 0; i < ARRAY_SIZE(keys); i++)
		length += sprintf(page + length, "%s %ld\n", keys[i],
				  number_in("/proc/self/status", keys[i]));
	return strdup(page);
}

CASE(a_cold_walk_leaves_the_process_as_it_was)
{
	char *before, *after;

	reload();
	tracer = TRACER();
	free(describe_self());
	before = describe_self();
	run_step(tracer, UT_REQUEST, 0);
	after = describe_self();
	if (strcmp(before, after))
		FAIL("before:\n%safter:\n%s", before, after);
	CHECK_WHOLE(one_stack(tracer), &entered);
}
