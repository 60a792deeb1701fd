/* SPDX-License-Identifier: GPL-2.0 OR MIT */
#ifndef USTACK_UPROBES_H
#define USTACK_UPROBES_H

/*
 * Finding the tasks that lack a file's uprobes. mod.rs is the other half.
 *
 * The kernel puts a file's breakpoints into the tasks that have a perf event for it,
 * and children inherit those events. So a task lacks one only if it ran before the
 * file was probed, came into the cgroup, or lost its events by running a setuid
 * program. Each event has a slot, which is a bit in its config1.
 */
#include "holds.h"

/* Another tracer may have given a task an event for each CPU. */
#define MAX_EVENTS	(1 << 16)

/* The slots that each followed task should have. With -a there are none. */
__u64 wanted_slots SEC(".data.slots");
struct membership membership SEC(".data.members");

/* Which of the @wanted slots the struct task_struct at @address has no perf event in. */
__noinline __u64 without_event(__u64 address, __u64 wanted)
{
	struct perf_event_context *context =
		BPF_CORE_READ((struct task_struct *)address, perf_event_ctxp);
	struct list_head *link;
	int i;

	if (!context)
		return wanted;
	link = &context->event_list;
	bpf_for(i, 0, MAX_EVENTS) {
		struct perf_event *event;

		link = BPF_CORE_READ(link, next);
		if (!wanted || !link || link == &context->event_list)
			break;
		event = (void *)link - bpf_core_field_offset(struct perf_event, event_entry);
		if (BPF_CORE_READ(event, attr.config2) == event_mark)
			wanted &= ~BPF_CORE_READ(event, attr.config1);
	}
	return wanted;
}

static __always_inline __u64 lacking_slots(struct task_struct *task)
{
	/* An atomic read, so that the tool finds a new task if the task misses a new slot. */
	__u64 wanted = __sync_fetch_and_add(&wanted_slots, 0);

	if (task->flags & (PF_EXITING | PF_KTHREAD | PF_USER_WORKER))
		return 0;
	return without_event(address_of(task), wanted);
}

static __always_inline void note_arrival(struct task_struct *task)
{
	__sync_fetch_and_add(&membership.arrivals, 1);
	hold_for_uprobes(task);
}

/* For a task that is not followed. Only a cgroup can be left. */
static __always_inline void note_departure(struct task_struct *task)
{
	if (config.scope == SCOPE_CGROUP && lacking_slots(task) != wanted_slots)
		__sync_fetch_and_add(&membership.departures, 1);
}

/* Attached after on_fork(). */
SEC("tp_btf/sched_wakeup_new")
int BPF_PROG(check_child, struct task_struct *child)
{
	if (child->flags & (PF_KTHREAD | PF_USER_WORKER))
		return 0;
	if (!is_followed(child))
		note_departure(child);
	/* A child that was put straight into the cgroup may bring new allocators along. */
	else if (lacking_slots(child) || (config.scope == SCOPE_CGROUP &&
					  !is_followed(bpf_get_current_task_btf())))
		note_arrival(child);
	return 0;
}

/* A setuid program has lost its events by the time that it is mapped. */
SEC("kprobe/perf_event_mmap")
int check_program(struct pt_regs *regs)
{
	struct task_struct *task = bpf_get_current_task_btf();

	if (is_in_execve(task) && is_followed(task) && lacking_slots(task))
		note_arrival(task);
	return 1;
}

/* The record of on_move() makes the tool look for the process's allocators. */
SEC("tp_btf/cgroup_attach_task")
int BPF_PROG(check_moved, struct cgroup *cgroup, const char *path, struct task_struct *task)
{
	if (!is_followed(task)) {
		note_departure(task);
		return 0;
	}
	note_arrival(task);
	/* Only this thread waits. */
	if (task->signal->nr_threads > 1)
		lose(&losses.holds);
	return 0;
}

struct mapping_with_path located SEC(".data.located");

static long describe_vma(struct task_struct *task, struct vm_area_struct *vma, __u64 *size)
{
	*size = describe_file(&located, vma);
	return 0;
}

/* Describes the tool's own mapping in located. Returns the size of the path, or a negative errno. */
SEC("syscall")
int locate_mapping(__u64 *address)
{
	__u64 size = 0;

	return bpf_find_vma(bpf_get_current_task_btf(), *address, describe_vma, &size, 0) ?: size;
}

/* How many perf events there are for the trace event that the caller has one for, as @fd. */
SEC("syscall")
int count_users(__u32 *fd)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct file **files = BPF_CORE_READ(task, files, fdt, fd);
	struct perf_event *event;
	struct file *file;

	bpf_probe_read_kernel(&file, sizeof(file), &files[*fd]);
	event = BPF_CORE_READ(file, private_data);
	return BPF_CORE_READ(event, tp_event, perf_refcount);
}

/* Lists the followed threads that lack some uprobes. */
SEC("iter/task")
int list_unprobed(struct bpf_iter__task *ctx)
{
	struct task_struct *task = ctx->task;
	struct unprobed thread;

	if (!task || !is_followed(task))
		return 0;
	thread.tid = visible_tid(task);
	thread.slots = lacking_slots(task);
	if (thread.slots)
		print(ctx, &thread, sizeof(thread));
	return 0;
}

/* In a program on a uprobe: which one it is. All of a file's have the same cookie. */
static __always_inline struct site probed_site(void *ctx, struct task_struct *task)
{
	struct uprobe_dispatch_data *hit = (void *)task->utask->vaddr;

	return (struct site){
		.file = bpf_get_attach_cookie(ctx),
		.offset = BPF_CORE_READ(hit, tu, offset),
	};
}

#endif /* USTACK_UPROBES_H */
