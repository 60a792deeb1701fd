// SPDX-License-Identifier: GPL-2.0
/* Atomic walks from every depth of each kind of kernel stack. */
#include "assembly.h"
#include "at_once.h"

/* The least that a walk must leave untouched, as Documentation/security.rst says. */
#define MARGIN		4096
#define NMI_MARGIN	(HAS_NMIS ? 640 : MARGIN)

/* No stack needs more than the first for a walk, and a refusal needs less than the second. */
#define MOST_LEFT	24576
#define LEAST_LEFT	2048

/* Intel's PEBS handler calls ustack_walk_atomic() with this much of the NMI's stack left. */
#define LEFT_BY_PEBS	5864
/* What the test module uses between its measurement and that call. */
#define OWN_FRAMES	192

static int tracer;
static struct ut_step step;
static const struct ut_record *stack;

static void walk(void)
{
	run_steps(tracer, &step, 1);
	stack = step.result ? NULL : one_stack(tracer);
}

static void walk_plainly(void)
{
	walk();
	if (stack)
		CHECK_WHOLE(stack, &entered);
}

/* An expression that reads from a new place makes the deepest chain of calls. */
static void walk_through_expression(void)
{
	call_with_kernel_address(walk);
}

static void start(void)
{
	tracer = AT_ONCE();
	prepare_own_tables(tracer);
}

static void walk_with(enum ut_op context, unsigned int left, void (*run)(void))
{
	/* Looking the mappings up again takes more stack than knowing them. */
	TRY(munmap(map(PAGE, MAP_PRIVATE | MAP_ANONYMOUS, -1), PAGE));
	step = (struct ut_step){ .op = context | UT_LOW_STACK, .arg = left };
	run();
	if (step.result == -EOPNOTSUPP) {
		puts("SKIP: needs guard pages below kernel stacks");
		exit(1);
	}
}

/* Returns how many walks were refused. */
static long descend_stack(enum ut_op context, long margin, void (*run)(void))
{
	long refused = 0, least = MOST_LEFT;

	walk_with(context, MOST_LEFT, run);
	CHECK_EQ(step.result, 0);
	/* Walks must go on until the first refusal, so that the last has the least room. */
	for (unsigned int left = MOST_LEFT; left >= LEAST_LEFT; left -= refused ? 1024 : 128) {
		walk_with(context, left, run);
		if (step.result) {
			CHECK_EQ(step.result, -EAGAIN);
			refused++;
		} else {
			CHECK_EQ(refused, 0);
			CHECK_OP(step.cookie, >=, margin);
			least = step.cookie;
		}
	}
	printf("context %d: %ld bytes were untouched\n", context, least);
	CHECK(refused);
	return refused;
}

static void check_stack(enum ut_op context, long margin)
{
	long all, for_stack, refused;

	start();
	all = counter("atomic_refused");
	refused = descend_stack(context, margin, walk_plainly);
	for_stack = counter("atomic_refused_stack");
	CHECK_EQ(counter("atomic_refused"), all + refused);
	refused = descend_stack(context, margin, walk_through_expression);
	CHECK_EQ(counter("atomic_refused_stack"), for_stack + refused);
}

CASE(a_walk_leaves_a_margin_of_the_tasks_stack)
{
	check_stack(UT_REQUEST, MARGIN);
}

CASE(a_walk_leaves_a_margin_of_the_interrupt_stack)
{
	check_stack(UT_REQUEST_IRQ, MARGIN);
}

CASE(a_walk_leaves_a_margin_of_the_nmi_stack)
{
	check_stack(UT_REQUEST_NMI, NMI_MARGIN);
}

CASE(a_stack_is_whole_as_deep_in_an_nmi_as_pebs_goes)
{
	start();
	walk_with(UT_REQUEST_NMI, LEFT_BY_PEBS + OWN_FRAMES, walk_plainly);
	CHECK_EQ(step.result, 0);
}
