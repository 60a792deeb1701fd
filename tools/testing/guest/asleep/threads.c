// SPDX-License-Identifier: GPL-2.0
/* Threads that sleep, run, or do both, against the shadow stack. */
#include <dlfcn.h>
#include <linux/futex.h>
#include <sched.h>

#include "library.h"
#include "walk.h"

static int pipe_ends[2];

static void *wait_on_futex(void *word)
{
	sleep_in(SYS_futex, (long)word, FUTEX_WAIT, 0);
	return NULL;
}

CASE(a_thread_in_a_futex)
{
	static int word;

	sleeper = shared(sizeof(*sleeper));
	start_thread(wait_on_futex, &word);
	wait_until_asleep(sleeper, SYS_futex);
	check_undisturbed(sleeper);
}

static void read_pipe(void)
{
	char byte;

	CHECK_EQ(sleep_in(SYS_read, pipe_ends[0], (long)&byte, 1), 1);
}

CASE(a_process_in_a_pipe)
{
	TRY(pipe(pipe_ends));
	check_undisturbed(start_sleeper(read_pipe, SYS_read));
	TRY(write(pipe_ends[1], "", 1));
	reap(sleeper->tid);
}

CASE(a_stopped_process)
{
	int status;

	start_sleeper(pause_forever, SYS_pause);
	TRY(kill(sleeper->tid, SIGSTOP));
	TRY(waitpid(sleeper->tid, &status, WUNTRACED));
	WAIT_UNTIL(sleeps_in(sleeper->tid, STOPPED_IN(SYS_pause)));
#ifdef __aarch64__
	/* That kernel sets a task back to make the call again before it stops it. */
	sleeper->stack.address[0] -= 4;
#endif
	check_undisturbed(sleeper);
}

void call_vfork(void);

void call_vfork(void)
{
	char byte;

	WRITE_ONCE(sleeper->tid, gettid());
	shadow_syscall(&sleeper->stack, SYS_getpid, 0, 0, 0, 0);
	if (!vfork())
		_exit(read(pipe_ends[0], &byte, 1) != 1);
}

static bool lies_in(uint64_t address, void *function)
{
	Dl_info info;

	return dladdr((void *)address, &info) && info.dli_saddr == function;
}

/* vfork() holds its return address in a register, while the child writes over the stack. */
CASE(a_parent_in_vfork)
{
	struct walked *walked;

	TRY(pipe(pipe_ends));
	start_sleeper(call_vfork, SYS_vfork);
	CHECK_EQ(state_of(sleeper->tid), 'D');

	walked = walk(sleeper->mem_fd, sleeper->tid);
	CHECK(lies_in(walked->frames[0].address, vfork));
	CHECK(lies_in(walked->frames[1].address, call_vfork));
	sleeper->stack.address[0] = walked->frames[0].address;
	sleeper->stack.address[1] = walked->frames[1].address;
	check_undisturbed(sleeper);
	TRY(write(pipe_ends[1], "", 1));
	reap(sleeper->tid);
}

static const char *library_path;

static void pause_in_evicted_library(void)
{
	struct library library = open_library(library_path);

	evict_tables(&library, library_path);
	library.hop(pause_forever);
}

CASE(a_sleeper_whose_tables_are_evicted)
{
	library_path = strdup(text("build/testing/asleep/%s.so", getenv("USTACK_KERNEL")));
	write_library(library_path, NARROW);
	check_undisturbed(start_sleeper(pause_in_evicted_library, SYS_pause));
}

CASE(the_calling_thread)
{
	CHECK(is_whole(walk(open_memory(getpid()), gettid()), &entered));
}

static struct stack *spinners_stack;

static void *spin(void *unused)
{
	WRITE_ONCE(spinners_stack, &entered);
	WRITE_ONCE(sleeper->tid, gettid());
	shadow_spin(-1);
	return NULL;
}

static void check_spinner(int cpu)
{
	int memory = open_memory(getpid());

	sleeper = shared(sizeof(*sleeper));
	pin(cpu);
	start_thread(spin, NULL);
	pin(0);
	WAIT_UNTIL(READ_ONCE(sleeper->tid) && is_whole(walk(memory, sleeper->tid), spinners_stack));
	for (int i = 0; i < 20; i++)
		CHECK(is_whole(walk(memory, sleeper->tid), spinners_stack));
}

CASE(a_thread_that_runs_on_another_cpu)
{
	CHECK_OP(cpus(), >, 1);
	check_spinner(1);
}

CASE(a_thread_that_waits_for_this_cpu)
{
	check_spinner(0);
}

/*
 * Two chains of calls with frames of different sizes take turns on one stack.
 * A walk that read the stack while the thread ran would mix them or break off.
 */
#define LINKS 40

static struct stack naps[2];
static unsigned long turns;

static void nap(int which)
{
	static __thread struct stack later;
	const struct timespec time = { .tv_nsec = turns * 7919 % 400000 };

	shadow_syscall(turns < 2 ? &naps[which] : &later, SYS_nanosleep, (long)&time, 0, 0, 0);
}

#define CHAIN(name, which, size)			\
	static void name(int links)			\
	{						\
		char frame[size];			\
							\
		explicit_bzero(frame, sizeof(frame));	\
		links ? name(links - 1) : nap(which);	\
	}

CHAIN(small_frames, 0, 24)
CHAIN(large_frames, 1, 136)

static void *flicker(void *unused)
{
	WRITE_ONCE(sleeper->tid, gettid());
	for (;;) {
		(turns % 2 ? large_frames : small_frames)(LINKS);
		INCREMENT(turns);
	}
	return NULL;
}

static bool has_link_of(const struct walked *walked, const struct stack *chain)
{
	for (unsigned int i = 0; i < walked->arguments.nr; i++) {
		if (walked->frames[i].address == chain->address[LINKS / 2])
			return true;
	}
	return false;
}

CASE(a_thread_that_wakes_and_sleeps_is_never_torn)
{
	const long enough = scale(1500, 50000);
	int memory = open_memory(getpid());
	long seen[2] = {}, walks = 0;

	sleeper = shared(sizeof(*sleeper));
	start_thread(flicker, NULL);
	WAIT_UNTIL(READ_ONCE(turns) > 2);

	while (seen[0] < enough || seen[1] < enough) {
		const struct walked *walked = walk(memory, sleeper->tid);
		int which = has_link_of(walked, &naps[1]);

		CHECK_OP(++walks, <, 1000 * enough);
		CHECK_EQ(walked->arguments.end, USTACK_END_OUTERMOST);
		CHECK(!which || !has_link_of(walked, &naps[0]));
		if (walked->frames[0].address == naps[0].address[0]) {
			CHECK(is_whole(walked, &naps[which]));
			seen[which]++;
		}
	}
	printf("%ld walks, %ld in the system call, over %lu sleeps\n", walks, seen[0] + seen[1],
	       READ_ONCE(turns));
}

static void *nap_and_exit(void *unused)
{
	const struct timespec time = { .tv_nsec = 2000000 };

	sleep_in(SYS_nanosleep, (long)&time, 0, 0);
	return NULL;
}

CASE(a_thread_that_exits_gives_its_own_stack_or_none)
{
	int memory = open_memory(getpid());
	long whole = 0;

	sleeper = shared(sizeof(*sleeper));
	for (long round = 0; round < scale(100, 5000) || !whole; round++) {
		struct walked *walked;
		pthread_t thread;
		int error;

		sleeper->tid = 0;
		thread = start_thread(nap_and_exit, NULL);
		while (!READ_ONCE(sleeper->tid))
			sched_yield();
		do {
			walked = prepare(memory, sleeper->tid);
			error = try_walk(walked);
			if (!error && walked->frames[0].address == entered.address[0]) {
				CHECK(is_whole(walked, &sleeper->stack));
				whole++;
			}
		} while (!error);
		CHECK_EQ(error, ESRCH);
		join(thread);
	}
}
