// SPDX-License-Identifier: GPL-2.0
/* ustack_get_stackid(), against the shadow stack. */
#define USTACK_STACKID_DEPTH	40
#include <linux/ustack_stackid.h>

#include "../tracer/library.h"
#include "stackid.skel.h"

static struct stackid *bpf;

static void start(void)
{
	needs_deferred();
	load("ustack_bpf");
	bpf = stackid__open_and_load();
	CHECK(bpf);
	CHECK_EQ(stackid__attach(bpf), 0);
	bpf->bss->traced_pid = getpid();
}

static void call_getpgid(void)
{
	shadow_syscall(NULL, SYS_getpgid, 0, 0, 0, 0);
}

static struct ustack_stack stack_of(__s64 id)
{
	struct ustack_stack stack;

	TRY(bpf_map__lookup_elem(bpf->maps.stacks, &id, sizeof(id), &stack, sizeof(stack), 0));
	return stack;
}

/* Takes a stack's ID twice, from the same place, and runs @between in between. */
static void take_twice(__s64 ids[2], unsigned int levels, void (*between)(__s64 id))
{
	for (int i = 0; i < 2; i++) {
		/* An unrolled loop would call from two places. */
		asm volatile("" : "+r"(i));
		bpf->bss->last_id = 0;
		descend(levels, call_getpgid);
		ids[i] = bpf->bss->last_id;
		if (between && !i)
			between(ids[0]);
	}
}

static void check_stored(__s64 id)
{
	struct ustack_stack stack = stack_of(id);

	CHECK_EQ(stack.head.pid, getpid());
	CHECK_EQ(stack.head.end, USTACK_END_OUTERMOST);
	CHECK_EQ(stack.head.nr, entered.nr);
	for (unsigned int i = 0; i < entered.nr; i++)
		CHECK_EQ(stack.frames[i].address, entered.address[i]);
}

CASE(each_stack_has_one_id_until_the_map_is_full)
{
	__s64 ids[5][2];

	start();
	for (unsigned int levels = 0; levels < 4; levels++) {
		take_twice(ids[levels], levels + 1, NULL);
		CHECK_OP(ids[levels][0], >, 0);
		CHECK_EQ(ids[levels][1], ids[levels][0]);
		check_stored(ids[levels][0]);
	}
	take_twice(ids[4], 5, NULL);
	CHECK_EQ(ids[4][0], -ENOMEM);
	for (unsigned int levels = 1; levels < 4; levels++)
		CHECK_OP(stack_of(ids[levels][0]).head.nr, >, stack_of(ids[levels - 1][0]).head.nr);
}

CASE(a_stack_that_is_too_deep_has_no_id)
{
	__s64 ids[2];

	start();
	take_twice(ids, USTACK_STACKID_DEPTH, NULL);
	CHECK_EQ(ids[0], -E2BIG);
}

/* As if another stack had the same hash. */
static void change_an_address(__s64 id)
{
	struct ustack_stack stack = stack_of(id);

	stack.frames[stack.head.nr - 1].address++;
	TRY(bpf_map__update_elem(bpf->maps.stacks, &id, sizeof(id), &stack, sizeof(stack), 0));
}

CASE(an_id_that_another_stack_has_is_refused)
{
	__s64 ids[2];

	start();
	take_twice(ids, 3, change_an_address);
	CHECK_EQ(ids[1], -EEXIST);
}

static void load_a_library(__s64 id)
{
	struct library library = open_library("./plugin.so");

	close_library(&library);
}

CASE(the_same_addresses_have_a_new_id_after_dlopen)
{
	__s64 ids[2];

	start();
	enter_scratch();
	write_library("./plugin.so", NARROW);
	take_twice(ids, 3, load_a_library);
	CHECK_OP(ids[1], !=, ids[0]);
	check_stored(ids[0]);
	check_stored(ids[1]);
}

CASE(the_stack_of_execve_has_no_id_in_the_new_program)
{
	pid_t child;

	start();
	child = spawn();
	if (!child) {
		bpf->bss->traced_pid = getpid();
		TRY(execl("/bin/true", "true", NULL));
	}
	reap(child);
	CHECK_EQ(bpf->bss->last_id, -ESTALE);
}
