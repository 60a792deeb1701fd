/* SPDX-License-Identifier: GPL-2.0 */
#ifndef OPENS_H
#define OPENS_H

#include <linux/perf_event.h>
#include <linux/ustack_bpf.h>

#define MAX_BRANCHES	32
#define MAX_FRAMES	64

enum kind { KIND_OPEN, KIND_STACK };

struct open_record {
	__u32	kind;
	__u32	nr_branches;
	__u64	cookie;
	char	path[256];
	struct perf_branch_entry branches[MAX_BRANCHES];
};

struct stack_record {
	__u32	kind;
	__u32	end;
	__u64	cookie;
	__s64	nr;
	struct ustack_frame frames[MAX_FRAMES];
};

#endif /* OPENS_H */
