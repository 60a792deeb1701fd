// SPDX-License-Identifier: GPL-2.0
/* Runs tracer.bpf.c, which is built against the released header. */
#include <linux/ustack_bpf.h>

#include "frames.h"
#include "tracer.skel.h"

static void call_getpgid(void)
{
	shadow_syscall(NULL, SYS_getpgid, 0, 0, 0, 0);
}

CASE(each_kfunc_gives_the_stack)
{
	struct tracer *tracer;
	struct tracer__bss *got;

	load("ustack_bpf");
	tracer = tracer__open_and_load();
	CHECK(tracer);
	CHECK_EQ(tracer__attach(tracer), 0);
	got = tracer->bss;
	got->traced_tid = gettid();
	got->end = got->walk.end = USTACK_END_STACK_GONE;
	descend(4, call_getpgid);
	got->traced_tid = 0;

	CHECK(got->requested);
	CHECK_EQ(got->cookie, got->requested);
	CHECK_EQ(got->nr, entered.nr);
	CHECK_EQ(got->end, USTACK_END_OUTERMOST);
	CHECK(!memcmp(got->addresses, entered.address, entered.nr * sizeof(*entered.address)));
	check_frames(got->delivered, got->nr_delivered, &entered);
	check_frames(got->walked, got->nr_walked, &entered);
	CHECK_EQ(got->walk.end, USTACK_END_OUTERMOST);
}
