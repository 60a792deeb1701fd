// SPDX-License-Identifier: GPL-2.0
/* ustack_walk_atomic(), against the shadow stack. */
#include "assembly.h"
#include "at_once.h"

static int tracer;
static const struct ut_record *stack;

static void start(void)
{
	tracer = AT_ONCE();
	prepare_own_tables(tracer);
}

static void walk(void)
{
	stack = walk_in(tracer, UT_REQUEST);
}

static void walk_in_every_context(void)
{
	static const enum ut_op contexts[] = {
		UT_REQUEST, UT_REQUEST_ATOMIC, UT_REQUEST_IRQ, UT_REQUEST_NMI,
	};

	for (unsigned int i = 0; i < ARRAY_SIZE(contexts); i++) {
		/* What earlier walks knew of the mappings no longer counts. */
		TRY(munmap(map(PAGE, MAP_PRIVATE | MAP_ANONYMOUS, -1), PAGE));
		CHECK_WHOLE(walk_in(tracer, contexts[i]), &entered);
	}
}

CASE(a_stack_is_whole_in_every_context)
{
	long whole;

	start();
	whole = counter("atomic_end_outermost");
	descend(100, walk_in_every_context);
	CHECK_EQ(counter("atomic_end_outermost"), whole + 4);
	CHECK_EQ(run_step(tracer, UT_REQUEST_KTHREAD, 0).result, -EINVAL);
}

/* The address space is then the new program's, and the registers are the old one's. */
CASE(no_walk_is_made_just_before_a_program_starts)
{
	pid_t child;

	start();
	ARM(tracer, .event = UT_KPROBE, .name = "finalize_exec", .scope = UT_GROUP);
	child = spawn();
	if (!child)
		TRY(execl("/proc/self/exe", "walks", "--true", NULL));
	reap(child);
	CHECK_EQ(take(tracer).stacks.nr, 0);
	CHECK_EQ(counts(tracer).refused, 1);
}

/* fork() locks each mapping for writing, and a new child has none that is known. */
CASE(a_stack_is_whole_inside_fork)
{
	pid_t child;

	start();
	child = spawn();
	if (!child) {
		struct log log;

		ARM(tracer, .event = UT_KPROBE, .name = "copy_page_range");
		if (!TRY(shadow_syscall(NULL, SYS_fork, SIGCHLD, 0, 0, 0)))
			_exit(0);
		disarm(tracer);
		log = take(tracer);
		CHECK_OP(log.stacks.nr, >, 5);
		for (size_t i = 0; i < log.stacks.nr; i++)
			CHECK_WHOLE(log.stacks.at[i], &entered);
		_exit(0);
	}
	reap(child);
}

CASE(a_walk_inside_another_is_whole)
{
	struct log log;
	int inner;

	start();
	inner = AT_ONCE();
	TRY(munmap(map(PAGE, MAP_PRIVATE | MAP_ANONYMOUS, -1), PAGE));
	ARM(inner, .event = UT_KPROBE, .name = "ustack_glue_lockless_area");
	CHECK_WHOLE(walk_in(tracer, UT_REQUEST), &entered);
	disarm(inner);

	log = take(inner);
	CHECK(log.stacks.nr);
	for (size_t i = 0; i < log.stacks.nr; i++)
		CHECK_WHOLE(log.stacks.at[i], &entered);
}

CASE(a_table_that_was_lacking_is_compiled_in_the_background)
{
	struct library library;
	long misses;

	enter_scratch();
	write_library("new.so", WIDE);
	wait_until_cacheable("new.so");
	start();
	library = open_library("./new.so");
	misses = counter("atomic_end_would_wait");

	stack = walk_through(&library, tracer);
	CHECK_EQ(stack->end, USTACK_END_WOULD_WAIT);
	CHECK_PART(stack, &entered, 0, FRAMES_BEFORE_HOP);
	for (unsigned int i = FRAMES_BEFORE_HOP; i < stack->nr; i++)
		CHECK(!(frames_of(stack)[i].flags & USTACK_FRAME_TRUSTED));
	CHECK_EQ(counter("atomic_end_would_wait"), misses + 1);

	wait_for_tables();
	CHECK_WHOLE(walk_through(&library, tracer), &entered);
}

#define WITH_POINTER __attribute__((optimize("no-omit-frame-pointer")))

static notrace WITH_POINTER void walk_from_pointers(void)
{
	struct ut_step step = { .op = UT_REQUEST };
	struct ut_run run = { (uint64_t)&step, 1 };
	long number = SYS_ioctl;

	shadow_spin(1);
#ifdef __aarch64__
	asm volatile("mov x8, %0; mov x0, %1; mov x1, %2; mov x2, %3; svc 0; mov %0, x0"
		     : "+r"(number) : "r"((long)tracer), "r"((long)UT_RUN), "r"(&run)
		     : "x0", "x1", "x2", "x8", "x30", "memory");
#else
	asm volatile("syscall" : "+a"(number) : "D"(tracer), "S"(UT_RUN), "d"(&run)
		     : "rcx", "r11", "memory");
#endif
	CHECK_EQ(number, 0);
}

static uint64_t returns[UT_AT_ONCE_DEPTH];

static notrace WITH_POINTER void descend_with_pointers(unsigned int level)
{
	returns[level] = (uint64_t)__builtin_return_address(0);
	if (level)
		descend_with_pointers(level - 1);
	else
		walk_from_pointers();
}

CASE(with_no_table_it_gives_what_frame_pointers_do)
{
	reload();
	set_parameter("background_ms", 0);
	tracer = AT_ONCE();
	descend_with_pointers(UT_AT_ONCE_DEPTH - 1);
	stack = one_stack(tracer);
	CHECK_EQ(stack->nr, UT_AT_ONCE_DEPTH);
	for (unsigned int i = 2; i < stack->nr; i++) {
		CHECK_EQ(frames_of(stack)[i].address, returns[i - 2]);
		CHECK_EQ(frames_of(stack)[i].method, USTACK_METHOD_FRAME_POINTER);
	}
	close(tracer);

	tracer = AT_ONCE(.opts.flags = USTACK_NO_GUESS);
	descend_with_pointers(5);
	CHECK_EQ(one_stack(tracer)->nr, 1);
	CHECK_EQ(counter("cache_files"), 0);
	close(tracer);
	reload();
}

static void on_signal(int number)
{
	walk();
}

CASE(a_signal_frame_is_crossed)
{
	const struct ut_record *deferred;
	int other;

	start();
	other = TRACER();
	signal(SIGUSR1, on_signal);
#ifdef __aarch64__
	/* The trampoline is in the vDSO, which no walk has met yet. */
	TRY(raise(SIGUSR1));
	wait_for_tables();
#endif
	ARM(other, ON_SYSCALL(SYS_ioctl), .count = 1);
	TRY(raise(SIGUSR1));
	deferred = one_stack(other);

	/* The shadow stack has no frames of the C library between the two parts. */
	CHECK_PART(stack, &entered, 0, 6);
	CHECK_EQ(stack->end, USTACK_END_OUTERMOST);
	CHECK_EQ(frames_of(stack)[stack->nr - 4].address, entered.address[entered.nr - 4]);
	CHECK_EQ(stack->nr, deferred->nr);
}

CASE(a_wild_stack_pointer_reads_no_device_and_faults_nothing_in)
{
	struct ut_step step = { .op = UT_REQUEST };
	struct ut_run run = { (uint64_t)&step, 1 };
	char *untouched = map(PAGE, MAP_PRIVATE | MAP_ANONYMOUS, -1);
	uint64_t *device;
	unsigned char resident;

	start();
	device = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, tracer, UT_MAP_PRESENT);
	CHECK(device != MAP_FAILED);
	device[0] = (uint64_t)after_call_without_table;

	for (int i = 0; i < 3; i++) {
		void *places[] = { device, untouched, (void *)-PAGE };

		CHECK_EQ(ioctl_on_stack(tracer, UT_RUN, &run, places[i], NULL), 0);
		stack = one_stack(tracer);
		CHECK_EQ(stack->nr, 1);
		CHECK_EQ(stack->end, USTACK_END_UNREADABLE);
	}
	TRY(mincore(untouched, PAGE, &resident));
	CHECK(!(resident & 1));
}

CASE(an_endless_expression_ends_the_walk)
{
	start();
	call_with_endless_expression(walk);
	CHECK(stack->end == USTACK_END_BUDGET || stack->end == USTACK_END_BAD_TABLE);
	CHECK_PART(stack, &entered, 0, stack->nr);
	CHECK_OP(stack->nr, >=, 5);
}

static uint64_t frame_address;

static void note_frame_and_ask(void)
{
	frame_address = (uint64_t)__builtin_dwarf_cfa();
	run_step(tracer, UT_REQUEST, 0);
}

/* Frame 4 is the caller of note_frame_and_ask(), whose frame address the compiler knows. */
static void check_stack_pointers(unsigned int flags, bool are_kept)
{
	tracer = TRACER(.flags = flags, .opts.flags = are_kept ? USTACK_STACK_POINTERS : 0);
	descend(10, note_frame_and_ask);
	stack = one_stack(tracer);
	CHECK_WHOLE(stack, &entered);
	CHECK_EQ(frames_of(stack)[4].stack_pointer, are_kept ? frame_address : 0);
	for (unsigned int i = 1; are_kept && i < stack->nr; i++)
		CHECK_OP(frames_of(stack)[i].stack_pointer, >, frames_of(stack)[i - 1].stack_pointer);
}

CASE(stack_pointers_are_kept_for_who_asks)
{
	start();
	check_stack_pointers(0, true);
	check_stack_pointers(0, false);
	check_stack_pointers(UT_AT_ONCE, true);
	check_stack_pointers(UT_AT_ONCE, false);
}
