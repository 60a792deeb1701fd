/* SPDX-License-Identifier: GPL-2.0 OR MIT */
#ifndef USTACK_RECORDS_H
#define USTACK_RECORDS_H

/* Building records, sending them to the tool, and counting those that are lost. */
#include "ring.h"

struct losses losses SEC(".data.losses");
struct period period SEC(".data.period");
/* The position in the ring up to which the tool has acted on the records. */
__u64 handled SEC(".data.handled");

/* Room to build a record with a path in. Programs interrupt each other, so a CPU has several. */
#define NR_DRAFTS 4

struct mapping_with_path {
	struct mapping	mapping;
	char		path[MAX_PATH + MAX_NAME];
};

struct draft {
	__u64 taken;
	union {
		struct mapping_with_path mapping;
		struct {
			struct cgroup_path	cgroup;
			char			path[MAX_PATH + MAX_NAME];
		};
	};
};

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, NR_DRAFTS);
	__type(key, __u32);
	__type(value, struct draft);
} drafts SEC(".maps");

/* Takes a free element of a per-CPU array, whose elements begin with a __u64 that says "taken". */
static __always_inline void *take_element(void *map, __u32 nr)
{
	for (__u32 i = 0; i < nr; i++) {
		__u32 key = i;
		__u64 *taken = bpf_map_lookup_elem(map, &key);

		if (taken && !__sync_lock_test_and_set(taken, 1))
			return taken;
	}
	return NULL;
}

static __always_inline void put_element(void *element)
{
	barrier();
	*(__u64 *)element = 0;
}

static __always_inline struct draft *take_draft(void)
{
	return take_element(&drafts, NR_DRAFTS);
}

static __always_inline void lose(__u64 *counter)
{
	__sync_fetch_and_add(counter, 1);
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

/* The tool's process and its guard process, if it has one, by their IDs in the initial namespace. */
__u32 tool_pids[2];
/* The tool's PID namespace, and how many others it is nested in. */
__u64 tool_namespace;
__u32 tool_level;

/* The tool runs this once, before it attaches anything. */
SEC("syscall")
int meet_tool(void *ctx)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct pid *pid = BPF_CORE_READ(task, thread_pid);
	struct upid *own;

	tool_pids[0] = tool_pids[1] = task->tgid;
	tool_level = BPF_CORE_READ(pid, level);
	own = &pid->numbers[tool_level];
	tool_namespace = (__u64)BPF_CORE_READ(own, ns);
	return 0;
}

static __always_inline bool is_tool(struct task_struct *task)
{
	return task->tgid == tool_pids[0] || task->tgid == tool_pids[1];
}

/* The number that the tool's namespace has for the struct pid at @address, or 0. */
__noinline __u32 visible_id(__u64 address)
{
	struct pid *pid = (struct pid *)address;
	struct upid *upid = &pid->numbers[tool_level];

	if (BPF_CORE_READ(pid, level) < tool_level || (__u64)BPF_CORE_READ(upid, ns) != tool_namespace)
		return 0;
	return BPF_CORE_READ(upid, nr);
}

static __always_inline __u32 visible_pid(struct task_struct *task)
{
	return tool_level ? visible_id(address_of(task->group_leader->thread_pid)) : task->tgid;
}

static __always_inline __u32 visible_tid(struct task_struct *task)
{
	return tool_level ? visible_id(address_of(task->thread_pid)) : task->pid;
}

static __always_inline bool is_in_kernel_only(struct task_struct *task)
{
	return task->flags & (PF_KTHREAD | PF_USER_WORKER);
}

/* As describe(), for a @header that has its process already. */
static __always_inline void describe_rest(struct header *header, enum kind kind,
					  struct task_struct *task)
{
	struct pid *leader = task->group_leader->thread_pid;

	header->kind = kind;
	header->exec_id = task->self_exec_id;
	header->thread = (__u64)task;
	header->epoch = *epoch_of(header->process);
	header->pid = visible_pid(task);
	header->tid = visible_tid(task);
	header->own_pid = leader->level ? own_id((struct pid *)address_of(leader)) : task->tgid;
	header->in_kernel_only = is_in_kernel_only(task);
}

static __always_inline void describe(struct header *header, enum kind kind,
				     struct task_struct *task)
{
	header->process = process_key(task);
	describe_rest(header, kind, task);
}

/* Wakes the tool for the event's own sake. Returns whether the record fitted the ring. */
static __always_inline bool call_for_attention(void)
{
	struct header header = { .kind = KIND_ATTENTION };

	return !bpf_ringbuf_output(&ring, &header, sizeof(header), BPF_RB_FORCE_WAKEUP);
}

/* An iterator's output is a series of records, each after its size. */
static __always_inline void print(struct bpf_iter__task *ctx, void *record, __u64 size)
{
	__u64 prefix = size;

	bpf_seq_write(ctx->meta->seq, &prefix, sizeof(prefix));
	bpf_seq_write(ctx->meta->seq, record, size);
}

#endif /* USTACK_RECORDS_H */
