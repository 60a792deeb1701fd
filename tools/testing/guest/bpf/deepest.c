// SPDX-License-Identifier: GPL-2.0
/* For test_events.py: requests stacks, and prints each one's cookie and shadow stack. */
#include "attach.h"

static struct probes__bss *bpf;

static void request_and_print(void)
{
	bpf->requests_left = 1;
	shadow_syscall(NULL, SYS_getpgid, 0, 0, 0, 0);
	printf("shadow %llx", bpf->cookies[bpf->nr_requests - 1]);
	for (unsigned int i = 0; i < entered.nr; i++)
		printf(" %lx", entered.address[i]);
	putchar('\n');
}

CASE(stacks)
{
	bpf = attach("in_tracepoint");
	descend(1, request_and_print);
	descend(1 + DEPTH_LIMIT - entered.nr, request_and_print);
	descend(DEPTH_LIMIT, request_and_print);
}
