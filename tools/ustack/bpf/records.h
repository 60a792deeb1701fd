/* SPDX-License-Identifier: GPL-2.0 OR MIT */
#ifndef USTACK_RECORDS_H
#define USTACK_RECORDS_H

/* Building records and sending them to the tool. */
#define bpf_task_work bpf_task_work_of_the_header	/* task_work.h has its own */
#include <linux/bpf.h>
#undef bpf_task_work
#include <bpf/bpf_helpers.h>
#include <bpf/bpf_core_read.h>

#include "arch/arch.h"
#include "kernel.h"
#include "wire.h"

/* Not const: the tool sets it before loading, and then the verifier takes it as constant. */
struct config config SEC(".rodata.config");
struct losses losses SEC(".data.losses");
struct period period SEC(".data.period");

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
} ring SEC(".maps");

/* Room to build a record in. Programs interrupt each other, so a CPU has several. */
#define NR_DRAFTS 4

struct draft {
	__u64 taken;
	union {
		struct sample sample;
		struct mapping mapping;
		struct cgroup_path cgroup;
	};
};

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, NR_DRAFTS);
	__type(key, __u32);
	__type(value, struct draft);
} drafts SEC(".maps");

void bpf_rcu_read_lock(void) __ksym;
void bpf_rcu_read_unlock(void) __ksym;
void bpf_preempt_disable(void) __ksym;
void bpf_preempt_enable(void) __ksym;

/*
 * The kernel gives a program one stack for each CPU, even if tasks can be preempted
 * in it and so overwrite each other's variables. It leaves a program that has a tail
 * call on the task's stack. So each program that can be preempted begins with
 * use_task_stack(), a tail call into an empty array. Such an array serves one kind
 * of program only, so each program defines its own.
 */
#define DEFINE_EMPTY_JUMPS(name)				\
	struct {						\
		__uint(type, BPF_MAP_TYPE_PROG_ARRAY);		\
		__uint(max_entries, 1);				\
		__type(key, __u32);				\
		__type(value, __u32);				\
	} name SEC(".maps")

#define use_task_stack(ctx, jumps)	bpf_tail_call(ctx, jumps, 0)

static __always_inline void *this_cpu(void *map)
{
	__u32 zero = 0;

	return bpf_map_lookup_elem(map, &zero);
}

static __always_inline struct pt_regs *user_regs(struct task_struct *task)
{
	return (struct pt_regs *)bpf_task_pt_regs(task);
}

/* A number that the verifier does not take for a pointer. */
static __always_inline __u64 address_of(void *pointer)
{
	__u64 address;

	bpf_probe_read_kernel(&address, sizeof(address), &pointer);
	return address;
}

static __always_inline void lose(__u64 *counter)
{
	__sync_fetch_and_add(counter, 1);
}

static struct draft *take_draft(void)
{
	for (__u32 i = 0; i < NR_DRAFTS; i++) {
		__u32 key = i;
		struct draft *draft = bpf_map_lookup_elem(&drafts, &key);

		if (draft && !__sync_lock_test_and_set(&draft->taken, 1))
			return draft;
	}
	return NULL;
}

static __always_inline void drop_draft(struct draft *draft)
{
	barrier();
	draft->taken = 0;
}

/* The tool polls, so that waking it does not become the workload. */
static __u64 wakeup(void)
{
	if (bpf_ringbuf_query(&ring, BPF_RB_AVAIL_DATA) < config.wake_at)
		return BPF_RB_NO_WAKEUP;
	return BPF_RB_FORCE_WAKEUP;
}

/* Tells whether the record fitted the ring. */
static __always_inline bool send(void *record, __u64 size, __u64 flags, __u64 *lost)
{
	long error = bpf_ringbuf_output(&ring, record, size, flags);

	if (error)
		lose(lost);
	return !error;
}

/* The epoch in each process's headers. A collision only makes the tool read /proc once more. */
#define NR_EPOCHS	4096

__u32 epochs[NR_EPOCHS];

static __always_inline __u32 *epoch_of(__u64 process)
{
	return &epochs[(process >> 6) % NR_EPOCHS];
}

/* Makes the tool drop what it knows of a process's mappings, at the process's next record. */
static __always_inline void begin_epoch(__u64 process)
{
	__sync_fetch_and_add(epoch_of(process), 1);
}

/* The key of a task's process, as a number that the verifier lets us compute with. */
static __always_inline __u64 process_key(struct task_struct *task)
{
	return (__u64)BPF_CORE_READ(task, signal);
}

/* Sends a record that changes what a process maps, or which process a key stands for. */
static __always_inline void send_note(struct header *header, __u64 size, __u64 flags,
				      struct task_struct *task)
{
	if (!send(header, size, flags, &losses.notes))
		begin_epoch(process_key(task));
}

/* The number that the tool's namespace has for the struct pid at @address, or 0. */
__noinline __u32 visible_id(__u64 address)
{
	struct pid *pid = (struct pid *)address;
	int i;

	/* The verifier would go through a plain loop 33 times, in each program. */
	bpf_for(i, 0, BPF_CORE_READ(pid, level) + 1) {
		struct upid *upid = &pid->numbers[i];

		if (BPF_CORE_READ(upid, ns, ns.inum) == config.pid_namespace)
			return BPF_CORE_READ(upid, nr);
	}
	return 0;
}

static __always_inline __u32 visible_pid(struct task_struct *task)
{
	return visible_id((__u64)BPF_CORE_READ(task, group_leader, thread_pid));
}

static __always_inline __u32 visible_tid(struct task_struct *task)
{
	return visible_id((__u64)BPF_CORE_READ(task, thread_pid));
}

/* The number that a task knows itself by. */
static __always_inline __u32 own_id(struct pid *pid)
{
	struct upid *own = &pid->numbers[BPF_CORE_READ(pid, level)];

	return BPF_CORE_READ(own, nr);
}

static void describe(struct header *header, enum kind kind, struct task_struct *task)
{
	struct pid *leader = BPF_CORE_READ(task, group_leader, thread_pid);

	header->kind = kind;
	header->exec_id = task->self_exec_id;
	header->thread = (__u64)task;
	header->process = process_key(task);
	header->epoch = *epoch_of(header->process);
	header->pid = visible_id((__u64)leader);
	header->tid = task->pid == task->tgid ? header->pid : visible_tid(task);
	header->own_pid = own_id(leader);
	header->in_kernel_only = !!(task->flags & (PF_KTHREAD | PF_USER_WORKER));
}

#endif /* USTACK_RECORDS_H */
