// SPDX-License-Identifier: GPL-2.0
/* Points 1 to 3 of the contract: requests, callbacks and cookies. */
#include <ucontext.h>

#include "assembly.h"
#include "perf.h"
#include "tracer.h"

#define TRACERS 64

static const enum ut_op contexts[] = {
	UT_REQUEST, UT_REQUEST_ATOMIC, UT_REQUEST_IRQ, UT_REQUEST_NMI,
};

static void request_everywhere(int tracer)
{
	for (int cpu = 0; cpu < cpus(); cpu++) {
		pin(cpu);
		for (size_t i = 0; i < ARRAY_SIZE(contexts); i++) {
			struct ut_step step = run_step(tracer, contexts[i], 0);
			const struct ut_record *stack = one_stack(tracer);

			CHECK_EQ(step.result, 0);
			CHECK_EQ(stack->cookie, step.cookie);
			CHECK_EQ(stack->tid, gettid());
			CHECK_WHOLE(stack, &entered);
		}
	}
	CHECK_EQ(counts(tracer).in_nmi, HAS_NMIS ? cpus() : 0);
	CHECK_EQ(counts(tracer).in_irq, HAS_NMIS ? cpus() : 2 * cpus());
}

CASE(every_context_on_every_cpu_gets_the_stack)
{
	request_everywhere(TRACER());
}

CASE(so_does_a_tracer_of_the_kernels_own_api)
{
	request_everywhere(TRACER(.flags = UT_PLAIN));
}

CASE(a_callback_may_sleep)
{
	request_everywhere(TRACER(.flags = UT_CALLBACK_SLEEPS));
}

static void *request_once(void *op)
{
	int tracer = TRACER();

	CHECK_EQ(run_step(tracer, *(enum ut_op *)op, 0).result, 0);
	CHECK_WHOLE(one_stack(tracer), &entered);
	return NULL;
}

CASE(a_threads_first_request_may_be_in_any_context)
{
	for (size_t i = 0; i < ARRAY_SIZE(contexts); i++)
		join(start_thread(request_once, (void *)&contexts[i]));
}

CASE(a_second_request_in_one_entry_is_a_repeat)
{
	const size_t count = ARRAY_SIZE(contexts);
	int tracer = TRACER();

	for (size_t i = 0; i < count * count; i++) {
		struct ut_step steps[] = { { .op = contexts[i / count] }, { .op = contexts[i % count] } };

		run_steps(tracer, steps, 2);
		CHECK_EQ(steps[0].result, 0);
		CHECK_EQ(steps[1].result, 1);
		CHECK_EQ(steps[1].cookie, steps[0].cookie);
		CHECK_EQ(one_stack(tracer)->cookie, steps[0].cookie);
	}
}

CASE(a_request_from_the_callback_is_a_repeat)
{
	int tracer = TRACER(.flags = UT_CALLBACK_REQUESTS);
	struct ut_step step = run_step(tracer, UT_REQUEST, 0);
	struct log log = take(tracer);

	CHECK_EQ(log.stacks.nr, 1);
	CHECK_EQ(log.requests.nr, 2);
	CHECK_EQ(log.requests.at[1]->tag, UT_TAG_CALLBACK);
	CHECK_EQ(log.requests.at[1]->result, 1);
	CHECK_EQ(log.requests.at[1]->cookie, step.cookie);
}

CASE(a_tracer_that_asks_after_the_others_gets_the_same_cookie)
{
	int late = TRACER(), early = TRACER(.flags = UT_CALLBACK_REQUESTS, .chain_fd = late,
					    .opts.max_stack = 1);
	const struct ut_record *first = trace(early), *second = one_stack(late);

	CHECK_EQ(first->nr, 1);
	CHECK_EQ(second->cookie, first->cookie);
	CHECK_WHOLE(second, &entered);
	CHECK_EQ(counts(early).delivered, 1);
}

CASE(sixty_four_tracers_share_one_walk)
{
	struct ut_step steps[TRACERS] = {};
	int extra = open_device();
	long walks = counter("walks");

	for (int i = 0; i < TRACERS; i++) {
		steps[i].fd = TRACER(.log_kb = 4);
		steps[i].op = contexts[i % ARRAY_SIZE(contexts)];
	}
	CHECK_EQ(register_tracer(extra, (struct ut_register){}), -EBUSY);

	run_steps(steps[0].fd, steps, TRACERS);
	CHECK_EQ(counter("walks"), walks + 1);
	for (int i = 0; i < TRACERS; i++) {
		const struct ut_record *stack = one_stack(steps[i].fd);

		CHECK_EQ(steps[i].result, 0);
		CHECK_EQ(steps[i].cookie, steps[0].cookie);
		CHECK_EQ(stack->cookie, steps[0].cookie);
		CHECK_WHOLE(stack, &entered);
	}

	close(steps[TRACERS / 2].fd);
	CHECK_EQ(register_tracer(extra, (struct ut_register){}), 0);
	check_traced_whole(extra);
}

CASE(only_tracers_that_asked_are_called)
{
	int idle = TRACER(), busy = TRACER();

	check_traced_whole(busy);
	CHECK_EQ(counts(idle).entered, 0);
}

CASE(a_request_follows_its_task_to_another_cpu)
{
	int first = TRACER(), second = TRACER();

	CHECK_OP(cpus(), >, 1);
	for (int cpu = 0; cpu < cpus(); cpu++) {
		const unsigned int next = (cpu + 1) % cpus();
		struct ut_step steps[] = {
			{ .op = UT_MIGRATE, .arg = cpu },
			{ .op = UT_REQUEST_NMI },
			{ .op = UT_MIGRATE, .arg = next },
			{ .op = UT_REQUEST },
			{ .op = UT_REQUEST, .fd = second },
		};
		struct log log;

		run_steps(first, steps, ARRAY_SIZE(steps));
		log = take(first);
		CHECK_EQ(steps[1].result, 0);
		CHECK_EQ(steps[3].result, 1);
		CHECK_EQ(steps[4].cookie, steps[1].cookie);
		CHECK_EQ(log.requests.at[0]->cpu, cpu);
		CHECK_EQ(log.stacks.at[0]->cpu, next);
		check_balance(&log, true);
		CHECK_WHOLE(log.stacks.at[0], &entered);
		CHECK_WHOLE(one_stack(second), &entered);
	}
}

#define ENTRIES 200

static int common;

static void *enter_often(void *number)
{
	for (int i = 0; i < ENTRIES; i++) {
		if (i % 50 == 0)
			pin(((long)number + i / 50) % cpus());
		CHECK_EQ(run_step(common, contexts[i % ARRAY_SIZE(contexts)], 0).result, 0);
	}
	return NULL;
}

CASE(no_two_entries_share_a_cookie)
{
	pthread_t threads[6];
	struct log log;

	common = TRACER(.opts.max_stack = 1);
	for (size_t i = 0; i < ARRAY_SIZE(threads); i++)
		threads[i] = start_thread(enter_often, (void *)i);
	for (size_t i = 0; i < ARRAY_SIZE(threads); i++)
		join(threads[i]);

	log = take(common);
	CHECK_EQ(log.stacks.nr, ENTRIES * ARRAY_SIZE(threads));
	check_balance(&log, true);
}

/* Each round of the loop enters the kernel with the same registers. */
CASE(nor_do_entries_that_look_the_same)
{
	int tracer = TRACER(.opts.max_stack = 1);
	struct log log;

	ARM(tracer, ON_SYSCALL(SYS_getppid));
	repeat_syscall(SYS_getppid, ENTRIES);
	log = take(tracer);
	CHECK_EQ(log.stacks.nr, ENTRIES);
	check_balance(&log, true);
}

/* The probe is hit again after each delivery, and must not be served for ever. */
CASE(requests_on_the_way_to_user_space_let_the_task_leave)
{
	int tracer = TRACER(.opts.max_stack = 1, .log_kb = 2048);
	struct log log;

	ARM(tracer, ON_SYSCALL(SYS_getppid));
	ARM(tracer, .event = UT_KPROBE, .name = "blkcg_maybe_throttle_current");
	repeat_syscall(SYS_getppid, ENTRIES);
	disarm(tracer);
	log = take(tracer);
	check_balance(&log, true);
	CHECK_OP(counts(tracer).repeated, >=, ENTRIES);
}

static void compare_with_perf(int tracer, struct perf *perf)
{
	uint64_t last = 0;

	for (int i = 0; i < 3 * cpus(); i++) {
		struct perf_news news;
		const struct ut_record *stack;

		pin(i % cpus());
		shadow_syscall(NULL, SYS_getppid, 0, 0, 0, 0);
		news = perf_read(perf);
		stack = one_stack(tracer);
		CHECK_WHOLE(stack, &entered);
		CHECK(news.samples == 1 && news.chains == 1);
		CHECK_EQ(news.sample_cookie, stack->cookie);
		CHECK_EQ(news.chain_cookie, stack->cookie);
		CHECK_OP(stack->cookie, !=, last);
		last = stack->cookie;
	}
}

/* A tracepoint calls its probes in the order that they were added. */
CASE(the_cookie_is_perfs_when_perf_asks_first)
{
	struct perf perf = perf_on_syscall(SYS_getppid);
	int tracer = TRACER();

	ARM(tracer, ON_SYSCALL(SYS_getppid));
	compare_with_perf(tracer, &perf);
}

CASE(the_cookie_is_perfs_when_perf_asks_second)
{
	int tracer = TRACER();
	struct perf perf;

	ARM(tracer, ON_SYSCALL(SYS_getppid));
	perf = perf_on_syscall(SYS_getppid);
	compare_with_perf(tracer, &perf);
}

/* Spin until @event has interrupted that often, and check each stack that it gave. */
static void *spin_under(void *event)
{
	int tracer = TRACER(.log_kb = 2048);
	struct log log = {};
	size_t next = 0, seen = 0;

	ARM(tracer, .event = (long)event, .scope = UT_THREAD, .value = 4000);
	while (seen < 20) {
		shadow_spin(1000000);
		for (take_into(tracer, &log); next < log.stacks.nr; next++) {
			const struct ut_record *stack = log.stacks.at[next];

			if (!stack->nr || !is_spinning(frames_of(stack)->address))
				continue;
			entered.address[0] = frames_of(stack)->address;
			CHECK_WHOLE(stack, &entered);
			CHECK(frames_of(stack)->flags & USTACK_FRAME_EXACT);
			seen++;
		}
	}
	disarm(tracer);
	take_into(tracer, &log);
	check_balance(&log, true);
	CHECK_OP((long)event == UT_NMI ? counts(tracer).in_nmi : counts(tracer).in_irq, >=, seen);
	close(tracer);
	return NULL;
}

static void interrupt_spinners(long event)
{
	pthread_t other = start_thread(spin_under, (void *)event);

	spin_under((void *)event);
	join(other);
}

CASE(timer_interrupts_of_user_code_get_its_stack)
{
	interrupt_spinners(UT_TIMER);
}

CASE(nmis_of_user_code_get_its_stack)
{
	interrupt_spinners(UT_NMI);
}

#define STACK_BYTES (16 * PAGE)

static char *other_stack;
static int deep_tracer;

/* Unmap the pages of the outer frames. They keep their contents, so a walk can fault them in. */
static void request_from_the_deep(void)
{
	char here;
	char *outer = (char *)(((uintptr_t)&here + 2 * PAGE) & -PAGE);

	CHECK(outer < other_stack + STACK_BYTES);
	TRY(madvise(outer, other_stack + STACK_BYTES - outer, MADV_DONTNEED));
	run_step(deep_tracer, UT_REQUEST, 0);
}

static void with_large_frame(void)
{
	char room[4 * PAGE];

	explicit_bzero(room, sizeof(room));
	request_from_the_deep();
}

static void on_other_stack(void)
{
	descend(2, with_large_frame);
}

CASE(a_page_fault_of_the_walk_may_hit_a_traced_event)
{
	const struct ut_record *stack;
	ucontext_t there, back;
	uint64_t cookie = 0;
	size_t repeats = 0;
	int tracer = TRACER();
	struct log log;

	deep_tracer = tracer;
	other_stack = shared(STACK_BYTES);
	TRY(getcontext(&there));
	there.uc_stack = (stack_t){ .ss_sp = other_stack, .ss_size = STACK_BYTES };
	there.uc_link = &back;
	makecontext(&there, on_other_stack, 0);

	ARM(tracer, .event = UT_KPROBE, .name = "handle_mm_fault", .scope = UT_THREAD);
	TRY(swapcontext(&back, &there));
	disarm(tracer);

	log = take(tracer);
	for (size_t i = 0; i < log.requests.nr; i++) {
		if (log.requests.at[i]->tag == UT_TAG_STEP)
			cookie = log.requests.at[i]->cookie;
		else if (log.requests.at[i]->cookie == cookie)
			repeats++;
	}
	CHECK_OP(repeats, >, 0);
	check_balance(&log, true);
	/* Out to the return address of on_other_stack(), where the stacks part. */
	stack = with_cookie(&log.stacks, cookie);
	CHECK_PART(stack, &entered, 0, 9);
}
