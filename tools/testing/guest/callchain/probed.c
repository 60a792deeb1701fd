// SPDX-License-Identifier: GPL-2.0
/* Atomic walks that interrupt the kernel, in a task that hits uprobes. */
#include <dlfcn.h>

#include "at_once.h"

extern const char __start_probed[], __stop_probed[], __start_loop[], __stop_loop[];

static int tracer, probes;

static void probe(enum ut_event event, const void *function)
{
	Dl_info info;

	CHECK(dladdr(function, &info));
	ARM(probes, .event = event, .name = "/proc/self/exe", .skip = -1,
	    .value = (const char *)function - (const char *)info.dli_fbase);
}

static void start(void)
{
	probes = AT_ONCE();
	tracer = AT_ONCE(.log_kb = 8192);
	prepare_own_tables(tracer);
}

/*
 * A softirq follows an interrupt, and so finds the registers that the interrupt
 * has saved. So does a timer that comes in the softirq.
 */
CASE(an_interrupt_is_not_taken_for_a_probe)
{
	unsigned long spinning = 0;

	start();
	probe(UT_UPROBE, shadow_spin);
	shadow_spin(1);
	disarm(probes);

	ARM(tracer, .name = "softirq_entry", .scope = UT_THREAD);
	while (spinning < 10) {
		unsigned long refused = counts(tracer).refused;
		struct log log;

		shadow_spin(1000000);
		/* Reading the log takes page faults, which arm64 cannot tell from probes. */
		CHECK_EQ(counts(tracer).refused, refused);
		log = take(tracer);
		for (size_t i = 0; i < log.stacks.nr; i++) {
			entered.address[0] = frames_of(log.stacks.at[i])->address;
			if (is_spinning(entered.address[0])) {
				CHECK_WHOLE(log.stacks.at[i], &entered);
				spinning++;
			}
		}
	}
}

/* The kernel does the first instruction of one function itself, and steps that of the other. */
static notrace __section("probed") void pushes(void)
{
#ifdef __aarch64__
	asm volatile("" : : : "x19", "x30");
#else
	asm volatile("" : : : "rbx");
#endif
}

static notrace __section("probed") void reserves(void)
{
	char frame[400];

	asm volatile("" : : "r"(frame) : "memory");
}

static notrace __section("loop") uint64_t call_probed(void)
{
	for (int turns = 0; turns < 50; turns++) {
		pushes();
		reserves();
	}
	return (uint64_t)__builtin_return_address(0);
}

static bool is_in(const struct ustack_frame *frame, const char *start, const char *end)
{
	return frame->address >= (uint64_t)start && frame->address < (uint64_t)end;
}

/* Returns whether @stack is one of call_probed(), which returns to @caller. */
static bool check_probed(const struct ut_record *stack, uint64_t caller)
{
	const struct ustack_frame *frames = frames_of(stack);
	unsigned int loop = is_in(&frames[0], __start_probed, __stop_probed);

	/* Each of the kernel's trampolines stands for a place in the program. */
	CHECK(frames[0].flags & USTACK_FRAME_IN_FILE);
	if (!loop && !is_in(&frames[0], __start_loop, __stop_loop))
		return false;
	CHECK_EQ(stack->end, USTACK_END_OUTERMOST);
	CHECK(is_in(&frames[loop], __start_loop, __stop_loop));
	CHECK_EQ(frames[loop + 1].address, caller);
	return true;
}

CASE(no_stack_is_wrong_while_probes_move_the_registers)
{
	unsigned long checked = 0;

	start();
	probe(UT_UPROBE, pushes);
	probe(UT_URETPROBE, pushes);
	probe(UT_UPROBE, reserves);
	ARM(tracer, .event = UT_TIMER, .scope = UT_THREAD, .value = 500);
	ARM(tracer, .event = UT_NMI, .scope = UT_THREAD, .value = 700);

	while (checked < (unsigned long)scale(50, 2000) || counts(tracer).refused < 500) {
		uint64_t caller = call_probed();
		struct log log = take(tracer);

		for (size_t i = 0; i < log.stacks.nr; i++)
			checked += check_probed(log.stacks.at[i], caller);
	}
}
