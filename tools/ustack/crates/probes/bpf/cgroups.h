/* SPDX-License-Identifier: GPL-2.0 OR MIT */
#ifndef USTACK_CGROUPS_H
#define USTACK_CGROUPS_H

/* Telling the tool a cgroup's path, since a brief container is gone before it could look. */
#include "records.h"

#define MAX_CGROUP_DEPTH	32
#define NR_ANNOUNCED		1024

/* The cgroups whose paths were sent in this period. A collision only sends one again. */
__u64 announced[NR_ANNOUNCED];

/* Global, so that the verifier goes through the loop once. Returns whether it was sent. */
__noinline int send_cgroup(__u64 address)
{
	struct cgroup *cgroup = (struct cgroup *)address;
	struct draft *draft = take_draft();
	struct cgroup_path *note;
	__u64 used = unknown_zero;
	long error;

	if (!draft)
		return false;
	note = &draft->cgroup;
	note->header.kind = KIND_CGROUP;
	note->id = BPF_CORE_READ(cgroup, kn, id);

	for_at_most(i, MAX_CGROUP_DEPTH) {
		struct cgroup *parent = BPF_CORE_READ(cgroup, self.parent, cgroup);
		long size;

		if (!parent || used >= MAX_PATH)
			break;
		size = bpf_probe_read_kernel_str(&draft->path[used], MAX_NAME,
						 BPF_CORE_READ(cgroup, kn, name));
		if (size < 0)
			break;
		used += size;
		cgroup = parent;
	}
	note->is_whole = !BPF_CORE_READ(cgroup, self.parent);

	error = bpf_ringbuf_output(&ring, note, sizeof(*note) + at_most(used, sizeof(draft->path)),
				   wakeup());
	put_element(draft);
	return !error;
}

/* The ID of the task's cgroup, once its path is in the ring. */
static __always_inline __u64 announce_cgroup(struct task_struct *task)
{
	struct cgroup *cgroup = task->cgroups->dfl_cgrp;
	__u64 id = cgroup->kn->id;
	__u64 tag = id ^ ((__u64)period.number << 40);

	if (announced[id % NR_ANNOUNCED] != tag) {
		if (send_cgroup(address_of(cgroup)))
			announced[id % NR_ANNOUNCED] = tag;
		else
			lose(&losses.notes);
	}
	return id;
}

#endif /* USTACK_CGROUPS_H */
