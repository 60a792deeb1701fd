// SPDX-License-Identifier: GPL-2.0
/* What <linux/ustack.h> adds: options, sized structures, walks at once, and the counters. */
#include <link.h>

#include "assembly.h"
#include "tracer.h"

static int tracer;
static const struct ut_record *result;

static void trace_here(void)
{
	result = trace(tracer);
}

/* Trace with these limits, and check against the shadow stack. Returns the stack's depth. */
static unsigned int check_limits(unsigned int max_stack, unsigned int skip)
{
	unsigned int left;

	tracer = TRACER(.opts.max_stack = max_stack, .opts.stack_skip = skip, .log_kb = 8);
	descend(10, trace_here);
	close(tracer);

	left = skip < entered.nr ? entered.nr - skip : 0;
	if (max_stack && max_stack < left) {
		CHECK_EQ(result->nr, max_stack);
		CHECK_EQ(result->end, USTACK_END_DEPTH);
	} else {
		CHECK_EQ(result->nr, left);
		CHECK_EQ(result->end, USTACK_END_OUTERMOST);
	}
	if (left)
		CHECK_PART(result, &entered, skip, result->nr);
	return entered.nr;
}

CASE(max_stack_and_stack_skip_cut_the_trace)
{
	const unsigned int depth = check_limits(0, 0);
	const unsigned int limits[][2] = {
		{ 1, 0 }, { depth - 1, 0 }, { depth, 0 }, { depth + 1, 0 }, { UINT32_MAX, 0 },
		{ 0, 1 }, { 0, depth - 1 }, { 0, depth }, { 0, UINT32_MAX },
		{ 3, 4 }, { depth - 4, 4 }, { depth - 5, 4 }, { UINT32_MAX, UINT32_MAX },
	};

	for (size_t i = 0; i < ARRAY_SIZE(limits); i++)
		check_limits(limits[i][0], limits[i][1]);
}

static long frames_found(void)
{
	return counter("frames_registers") + counter("frames_sframe") + counter("frames_eh_frame") +
	       counter("frames_signal") + counter("frames_frame_pointer") + counter("frames_guess");
}

static struct ut_step pair[2];

static void request_pair(void)
{
	run_steps(pair[0].fd, pair, 2);
}

CASE(a_walk_goes_as_deep_as_the_deepest_tracer_that_asked)
{
	const struct ut_record *shallow, *deep;
	long before = frames_found();

	TRACER();
	pair[0].fd = TRACER(.opts.max_stack = 2);
	pair[1].fd = TRACER(.opts.max_stack = 5, .opts.stack_skip = 3);
	descend(40, request_pair);
	shallow = one_stack(pair[0].fd);
	deep = one_stack(pair[1].fd);

	CHECK(shallow->nr == 2 && shallow->end == USTACK_END_DEPTH);
	CHECK(deep->nr == 5 && deep->end == USTACK_END_DEPTH);
	CHECK_PART(shallow, &entered, 0, 2);
	CHECK_PART(deep, &entered, 3, 5);
	/* One frame more tells a stack that was cut from one that is whole. */
	CHECK_OP(frames_found() - before, >=, 8);
	CHECK_OP(frames_found() - before, <=, 9);
}

static void check_cut_at(unsigned int depth)
{
	descend(1200, trace_here);
	CHECK_EQ(result->nr, depth);
	CHECK_EQ(result->end, USTACK_END_DEPTH);
	CHECK_PART(result, &entered, 0, depth);
}

CASE(max_depth_is_1024_and_can_be_changed)
{
	const char *path = "/sys/module/ustack/parameters/max_depth";
	static const char * const nonsense[] = { "0", "65537", "-1", "deep" };

	tracer = TRACER(.opts.max_stack = 5000);
	check_cut_at(1024);
	set_parameter("max_depth", 1);
	check_cut_at(1);
	set_parameter("max_depth", 65536);
	descend(1200, trace_here);
	CHECK_WHOLE(result, &entered);

	set_parameter("max_depth", 1024);
	for (size_t i = 0; i < ARRAY_SIZE(nonsense); i++)
		CHECK_EQ(write(TRY(open(path, O_WRONLY)), nonsense[i], strlen(nonsense[i])), -1);
	check_cut_at(1024);
}

static void request_pair_beyond_a_guess(void)
{
	call_without_table(request_pair);
}

CASE(no_guess_ends_one_tracers_trace_and_not_anothers)
{
	const struct ut_record *strict, *bold;

	pair[0].fd = TRACER(.opts.flags = USTACK_NO_GUESS);
	pair[1].fd = TRACER();
	request_pair_beyond_a_guess();
	strict = one_stack(pair[0].fd);
	bold = one_stack(pair[1].fd);

	/* In shadow_syscall(), run_steps(), request_pair() and call_without_table(). */
	CHECK(strict->nr == 4 && strict->end == USTACK_END_NO_RULE);
	CHECK_PART(strict, &entered, 0, 4);
	CHECK(same_stack(bold, &entered) && bold->end == USTACK_END_OUTERMOST);
#ifdef __aarch64__
	CHECK_EQ(frames_of(bold)[4].method, USTACK_METHOD_GUESS);
#else
	CHECK_EQ(frames_of(bold)[4].method, USTACK_METHOD_FRAME_POINTER);
#endif
	CHECK(!(frames_of(bold)[4].flags & USTACK_FRAME_TRUSTED));
}

static int try_options(struct ut_opts opts)
{
	int fd = open_device(), status = register_tracer(fd, (struct ut_register){ .opts = opts });

	close(fd);
	return status;
}

CASE(options_carry_their_size)
{
	const uint32_t later = sizeof(struct ut_opts);

	CHECK_EQ(try_options((struct ut_opts){ .size = 4 }), -EINVAL);
	CHECK_EQ(try_options((struct ut_opts){ .size = 19 }), -EINVAL);
	CHECK_EQ(try_options((struct ut_opts){ .flags = 1U << 31 }), -EINVAL);
	CHECK_EQ(try_options((struct ut_opts){ .size = later }), 0);
	CHECK_EQ(try_options((struct ut_opts){ .size = later, .future[2] = 1 }), -E2BIG);
	CHECK_EQ(try_options((struct ut_opts){ .future[0] = 1 }), 0);
}

/* Frames of @size bytes, from a callback or from ustack_walk_task(). */
static const struct ut_record *sized_frames(unsigned int size, enum ut_op op, int *status)
{
	struct log log;

	tracer = TRACER(.frame_size = size);
	*status = run_step(tracer, op, 64).result;
	log = take(tracer);
	close(tracer);
	if (!log.stacks.nr)
		return NULL;
	*status = log.stacks.at[0]->result;
	return log.stacks.at[0];
}

static void check_frame_sizes(enum ut_op op)
{
	static const unsigned int sizes[] = {
		sizeof(struct ustack_frame), 8, 16, 48, sizeof(struct ustack_frame) + 16, 4, 12, 24,
	};
	static const char zeroes[16];
	struct ustack_frame full, wanted;

	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		int status;
		const struct ut_record *stack = sized_frames(sizes[i], op, &status);

		if (i > 4) {
			CHECK_EQ(status, -EINVAL);
			continue;
		}
		CHECK_WHOLE(stack, &entered);
		if (!i)
			full = *frames_of(stack);
		/* Only 48 bytes or more say where in a file the frame is. */
		wanted = full;
		if (sizes[i] < 48)
			wanted.flags &= ~USTACK_FRAME_IN_FILE;
		CHECK(!memcmp(frames_of(stack), &wanted, i < 4 ? sizes[i] : sizeof(full)));
		CHECK(i < 4 || !memcmp(frames_of(stack) + 1, zeroes, sizeof(zeroes)));
	}
}

CASE(frames_carry_their_size)
{
	check_frame_sizes(UT_REQUEST);
	check_frame_sizes(UT_WALK);
}

/* Check a frame against what the dynamic loader knows of the object that holds it. */
static notrace int check_object(struct dl_phdr_info *object, size_t size, void *data)
{
	const struct ustack_frame *frame = data;
	const Elf64_Phdr *holder = NULL, *end = object->dlpi_phdr + object->dlpi_phnum;
	const uint64_t address = frame->address - object->dlpi_addr;
	bool has_id = false;

	for (const Elf64_Phdr *p = object->dlpi_phdr; p < end; p++) {
		if (p->p_type == PT_LOAD && address - p->p_vaddr < p->p_memsz)
			holder = p;
		if (p->p_type == PT_NOTE && frame->build_id_size == 20)
			has_id |= !!memmem((void *)(object->dlpi_addr + p->p_vaddr), p->p_memsz,
					   frame->build_id, 20);
	}
	if (!holder)
		return 0;
	CHECK(frame->flags & USTACK_FRAME_IN_FILE);
	CHECK_EQ(frame->file_offset, address - holder->p_vaddr + holder->p_offset);
	CHECK(has_id);
	return 1;
}

CASE(a_frame_has_its_method_offset_and_build_id)
{
	const struct ut_record *stack = trace(TRACER());

	CHECK_WHOLE(stack, &entered);
	for (unsigned int i = 0; i < stack->nr; i++) {
		const struct ustack_frame *frame = &frames_of(stack)[i];

		CHECK_EQ(frame->method, i ? USTACK_METHOD_EH_FRAME : USTACK_METHOD_REGISTERS);
		CHECK_EQ(!!(frame->flags & USTACK_FRAME_EXACT), !i);
		CHECK(dl_iterate_phdr(check_object, (void *)frame));
	}
}

static void walk_faultably(void)
{
	struct ut_step steps[] = { { .op = UT_FAULTABLE }, { .op = UT_FAULTABLE } };
	struct log log;

	run_steps(tracer, steps, 2);
	log = take(tracer);
	CHECK(!steps[0].result && !steps[1].result && log.stacks.nr == 2);
	CHECK(same_stack(log.stacks.at[0], &entered) && same_stack(log.stacks.at[1], &entered));
}

CASE(unwind_user_faultable_gives_each_entry_its_own_stack)
{
	tracer = TRACER();
	descend(3, walk_faultably);
	descend(700, walk_faultably);
	descend(2, walk_faultably);
	CHECK_EQ(counts(tracer).entered, 0);
}

CASE(a_walk_of_the_current_task_fills_the_callers_buffer)
{
	tracer = TRACER();
	CHECK_OP(run_step(tracer, UT_WALK, 64).result, ==, entered.nr);
	CHECK_WHOLE(one_stack(tracer), &entered);
	run_step(tracer, UT_WALK, entered.nr);
	CHECK_WHOLE(one_stack(tracer), &entered);

	CHECK_EQ(run_step(tracer, UT_WALK, 2).result, 2);
	CHECK_EQ(one_stack(tracer)->end, USTACK_END_DEPTH);

	tracer = TRACER(.opts.stack_skip = 1, .opts.max_stack = 3);
	CHECK_EQ(run_step(tracer, UT_WALK, 64).result, 3);
	CHECK_PART(one_stack(tracer), &entered, 1, 3);
}

CASE(the_counters_add_up_over_all_cpus)
{
	struct ut_step twice[2] = {};
	long hits;

	reload();
	tracer = TRACER();
	for (int cpu = 0; cpu < cpus(); cpu++) {
		pin(cpu);
		run_steps(tracer, twice, 2);
	}
	CHECK_EQ(counter("requests"), cpus());
	CHECK_EQ(counter("repeats"), cpus());
	CHECK_EQ(counter("deliveries"), cpus());
	CHECK_EQ(counter("walks"), cpus());
	CHECK_EQ(counter("end_outermost"), cpus());
	CHECK_EQ(counter("frames_registers"), cpus());
	CHECK_EQ(counter("frames_eh_frame"), cpus() * (entered.nr - 1));
	CHECK_EQ(frames_found(), cpus() * entered.nr);
	CHECK_OP(counter("cache_bytes"), >, 0);

	for (int i = 0; i < 2; i++) {
		const long misses = counter("cache_misses"), pages = counter("pages_read");

		hits = counter("cache_hits");
		run_steps(tracer, twice, 1);
		CHECK(!i || (counter("cache_misses") == misses && counter("pages_read") == pages));
	}
	CHECK_OP(counter("cache_hits"), >, hits);

	trace(TRACER(.opts.max_stack = 1));
	CHECK_EQ(counter("end_depth"), 1);
}

CASE(the_counter_file_may_be_open_during_rmmod)
{
	int fd = TRY(open("/sys/kernel/debug/ustack/stats", O_RDONLY));

	unload("ustack_test");
	/* If this succeeds, the close must do without the module. */
	try_unload("ustack");
	TRY(close(fd));
	CHECK(is_loaded("ustack") || access("/sys/kernel/debug/ustack", F_OK));
}
