/* SPDX-License-Identifier: GPL-2.0 OR MIT */
#ifndef USTACK_HOLDS_H
#define USTACK_HOLDS_H

/*
 * Keeping a task from user space until the tool has got to some point in the ring.
 *
 * The task sleeps in task work. Each nap is a piece of work of its own, which queues
 * the next: one long callback would hold up everyone who detaches a uprobe, and the
 * tool is among them.
 *
 * A process waits for as long as the tool works. Time in which the tool is stopped or
 * gets almost no CPU adds up to the process's delay. Once that reaches MAX_DELAY_NS,
 * the process never waits again.
 */
#include "tool.h"

#include <task_work.h>

#define MAX_NAP_MS	16
#define MAX_DELAY_NS	700000000LL
/* A tool that gets less than one part in this many of a CPU is starved. */
#define MIN_CPU_SHARE	8
/* How long a tool that works, or waits for a disk, may take over one record. */
#define MAX_RECORD_NS	5000000000ULL

struct wait {
	__u64	until;		/* the position in the ring to wait for, or 0 at first */
	__u64	read;		/* where the tool was at the last look */
	__u64	read_at;	/* when it was first seen there */
	__u64	since;
	__u32	nap_ms;
	__u32	is_for_uprobes;	/* calls are missed if the task runs on */
};

struct hold {
	struct bpf_task_work	work;
	struct wait		wait;
};

/* An entry for each nap. Not an LRU map, which would cancel the work of what it evicts. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 16384);
	__type(key, __u64);
	__type(value, struct hold);
} holds SEC(".maps");

__u64 last_hold;

/* Kept with the main thread. Threads that wait together count each moment once. */
struct delay {
	__s64	total;
	__u64	counted_until;
	__u64	tool_runtime;	/* at that time */
	bool	is_used_up;
};

struct {
	__uint(type, BPF_MAP_TYPE_TASK_STORAGE);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__type(key, int);
	__type(value, struct delay);
} delays SEC(".maps");

/* There is room in the ring once the tool has read a record, and a uprobe once it has acted. */
static __always_inline __u64 tool_position(bool is_for_uprobes)
{
	return is_for_uprobes ? handled : bpf_ringbuf_query(&ring, BPF_RB_CONS_POS);
}

/* For each of those positions, one more than what it was when a task gave up on the tool, or 0. */
__u64 stuck_after[2];

static __always_inline __u64 *stuck_mark(bool is_for_uprobes)
{
	return is_for_uprobes ? &stuck_after[1] : &stuck_after[0];
}

/* Nobody waits for a tool that has not moved since then. */
static __always_inline bool is_stuck(bool is_for_uprobes, __u64 read)
{
	return read + 1 == *stuck_mark(is_for_uprobes);
}

/* Adds the time since the last call to the delay, and tells whether there may be more. */
static __always_inline bool add_delay(struct delay *delay, struct wait *wait, __u64 now)
{
	struct tool_state tool = look_at_tool();
	__u64 then = __sync_lock_test_and_set(&delay->counted_until, now);
	__s64 ran = tool.runtime - __sync_lock_test_and_set(&delay->tool_runtime, tool.runtime);

	/* Before wait->since, the process was not waiting. */
	if (then >= wait->since) {
		__s64 idle = tool.is_blocked ? 0 : now - then;

		if (__sync_add_and_fetch(&delay->total, idle - MIN_CPU_SHARE * ran) < 0)
			delay->total = 0;
	}
	return !tool.is_gone && delay->total < MAX_DELAY_NS;
}

/* Whether the current task should go on waiting for a tool that has @read so far. */
__noinline int is_patient(struct wait *wait __arg_nonnull, __u64 read)
{
	__u64 now = bpf_ktime_get_ns();
	struct delay *delay;
	bool is_patient = false;

	if (read != wait->read) {
		wait->read = read;
		wait->read_at = now;
	}
	bpf_rcu_read_lock();
	delay = bpf_task_storage_get(&delays, bpf_get_current_task_btf()->group_leader, NULL,
				     BPF_LOCAL_STORAGE_GET_F_CREATE);
	if (delay && !delay->is_used_up && !is_stuck(wait->is_for_uprobes, read)) {
		is_patient = add_delay(delay, wait, now) && now - wait->read_at < MAX_RECORD_NS;
		if (!is_patient) {
			delay->is_used_up = true;
			*stuck_mark(wait->is_for_uprobes) = read + 1;
		}
	}
	bpf_rcu_read_unlock();
	return is_patient;
}

static int nap(struct bpf_map *map, void *key, void *value);

static __always_inline void give_up(struct wait *wait)
{
	if (wait->is_for_uprobes)
		lose(&losses.holds);
}

static __always_inline void queue_nap(struct task_struct *task, struct hold *next)
{
	__u64 key = __sync_fetch_and_add(&last_hold, 1);
	struct hold *hold;

	bpf_map_update_elem(&holds, &key, next, BPF_NOEXIST);
	hold = bpf_map_lookup_elem(&holds, &key);
	if (!hold || bpf_task_work_schedule_resume(task, &hold->work, &holds, nap)) {
		bpf_map_delete_elem(&holds, &key);
		give_up(&next->wait);
	}
}

static int nap(struct bpf_map *map, void *key, void *value)
{
	struct hold next = { .wait = ((struct hold *)value)->wait };
	__u64 read = tool_position(next.wait.is_for_uprobes);
	__u32 nap_ms = next.wait.nap_ms;

	bpf_map_delete_elem(&holds, key);
	/* Only now have all the other programs sent their records of this kernel entry. */
	if (!next.wait.until)
		next.wait.until = bpf_ringbuf_query(&ring, BPF_RB_PROD_POS);
	if (read >= next.wait.until || stopped_at || bpf_ustack_sleep(0))
		return 0;
	if (!is_patient(&next.wait, read)) {
		give_up(&next.wait);
		return 0;
	}

	/* An interrupt queues the work, so this comes first. */
	if (nap_ms < MAX_NAP_MS)
		next.wait.nap_ms *= 2;
	queue_nap(bpf_get_current_task_btf(), &next);
	bpf_ustack_sleep(nap_ms);
	return 0;
}

static __always_inline void hold(struct task_struct *task, __u64 until, bool is_for_uprobes)
{
	struct hold first = {
		.wait = {
			.until = until,
			.read = -1,
			.since = bpf_ktime_get_ns(),
			.nap_ms = 1,
			.is_for_uprobes = is_for_uprobes,
		},
	};

	if (!stopped_at && !(task->flags & (PF_EXITING | PF_KTHREAD)))
		queue_nap(task, &first);
}

/* Holds a task until the tool has put its uprobes in place. */
static __always_inline void hold_for_uprobes(struct task_struct *task)
{
	if (call_for_attention())
		hold(task, 0, true);
	else
		lose(&losses.holds);
}

/* Holds a task while the ring is more than half full. */
static __always_inline void hold_for_room(struct task_struct *task)
{
	if (bpf_ringbuf_query(&ring, BPF_RB_AVAIL_DATA) > 8 * config.wake_at &&
	    !is_stuck(false, tool_position(false)))
		hold(task, bpf_ringbuf_query(&ring, BPF_RB_PROD_POS) - 7 * config.wake_at, false);
}

#endif /* USTACK_HOLDS_H */
