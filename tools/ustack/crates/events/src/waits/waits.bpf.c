// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Time asleep, and time waiting for locks. */
#include <recorder.h>

/* Time only the sleeps that may be for a lock. */
__u32 locks_only SEC(".rodata.event");

struct wait {
	__u64	asleep_since;
	__u64	contending_since;
	__u64	lock;
};

struct {
	__uint(type, BPF_MAP_TYPE_TASK_STORAGE);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__type(key, int);
	__type(value, struct wait);
} waits SEC(".maps");

static __always_inline struct wait *find_wait(struct task_struct *task)
{
	return bpf_task_storage_get(&waits, task, NULL, 0);
}

static __always_inline struct wait *make_wait(struct task_struct *task)
{
	struct wait *wait = bpf_task_storage_get(&waits, task, NULL, BPF_LOCAL_STORAGE_GET_F_CREATE);

	if (!wait)
		lose(&losses.notes);
	return wait;
}

static __always_inline struct measure time_since(__u64 since)
{
	__u64 until = stopped_at ?: bpf_ktime_get_ns();

	return (struct measure){ .weight = until > since ? until - since : 0, .since = since };
}

static __always_inline void send_wait(void *ctx, __u64 since, __u8 flags)
{
	struct measure measure = time_since(since);

	send_sample(ctx, true, find_thread(bpf_get_current_task_btf()), &measure, flags);
}

SEC("tp_btf/sched_switch")
int BPF_PROG(on_sleep, bool preempt, struct task_struct *prev, struct task_struct *next,
	     unsigned int state)
{
	struct wait *wait;

	if (preempt || state == TASK_RUNNING || (state & TASK_DEAD) || stopped_at)
		return 0;
	/* A first sieve. The tool decides by the names in the kernel stack. */
	if ((locks_only && !may_be_in_futex(user_regs(prev))) || !is_traced(prev))
		return 0;

	wait = make_wait(prev);
	if (wait && !wait->contending_since)
		wait->asleep_since = bpf_ktime_get_ns();
	return 0;
}

/* Runs in the task that woke, on the kernel stack that it slept on. */
SEC("tp_btf/sched_exit_tp")
int on_wake(void *ctx)
{
	struct wait *wait = find_wait(bpf_get_current_task_btf());
	__u64 since;

	if (!wait || !wait->asleep_since)
		return 0;
	since = wait->asleep_since;
	wait->asleep_since = 0;
	send_wait(ctx, since, 0);
	return 0;
}

SEC("tp_btf/contention_begin")
int on_contention(__u64 *ctx)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct wait *wait;

	if (stopped_at || !is_traced(task))
		return 0;

	/* A mutex begins twice, and a lock's slow path takes other locks. */
	wait = make_wait(task);
	if (wait && !wait->contending_since) {
		wait->lock = ctx[0];
		wait->contending_since = bpf_ktime_get_ns();
	}
	return 0;
}

DEFINE_EMPTY_JUMPS(contention_jumps);

SEC("tp_btf/contention_end")
int on_acquired(__u64 *ctx)
{
	struct wait *wait = find_wait(bpf_get_current_task_btf());

	use_task_stack(ctx, &contention_jumps);
	if (!wait || !wait->contending_since || wait->lock != ctx[0])
		return 0;
	send_wait(ctx, wait->contending_since, SAMPLE_FOR_LOCK);
	wait->contending_since = 0;
	return 0;
}

/* Starts to time the sleep that each thread was in before the recording. */
SEC("iter/task")
int adopt_sleeps(struct bpf_iter__task *ctx)
{
	struct task_struct *task = ctx->task;
	struct wait *wait;
	__u64 now;

	if (!task || !is_traced(task) || task->__state == TASK_RUNNING || (task->__state & TASK_DEAD))
		return 0;
	wait = make_wait(task);
	now = bpf_ktime_get_ns();

	/* If it woke meanwhile, on_wake() may have looked too early. */
	if (wait && !wait->contending_since &&
	    !__sync_val_compare_and_swap(&wait->asleep_since, 0, now) &&
	    task->__state == TASK_RUNNING)
		__sync_val_compare_and_swap(&wait->asleep_since, now, 0);
	return 0;
}

/* Names cannot tell: the kernel leaves a lock's functions out of another task's stack. */
static bool is_blocked_on_lock(struct task_struct *task)
{
	return task->blocked_on || (bpf_core_field_exists(task->blocker) && task->blocker);
}

/* The tool runs one iterator at a time. A CPU's delivery would be taken while this is preempted. */
struct {
	struct sample	sample;
	__u64		kernel[MAX_KERNEL_FRAMES];
} open_wait;

/* Lists the threads that are waiting as a period ends. */
SEC("iter/task")
int list_open_waits(struct bpf_iter__task *ctx)
{
	struct sample *sample = &open_wait.sample;
	struct task_struct *task = ctx->task;
	struct wait *wait = task ? find_wait(task) : NULL;
	__u64 since = wait ? wait->asleep_since ?: wait->contending_since : 0;
	struct measure measure;
	long size;

	if (!task || !wait || !since)
		return 0;
	measure = time_since(since);
	describe_event(sample, task, &measure,
		       wait->contending_since || is_blocked_on_lock(task) ? SAMPLE_FOR_LOCK : 0);
	sample->header.kind = KIND_OPEN_WAIT;
	size = bpf_get_task_stack(task, open_wait.kernel, sizeof(open_wait.kernel), 0);
	if (size < 0)
		size = 0;
	sample->nr_kernel = size / sizeof(__u64);
	print(ctx, &open_wait, sizeof(*sample) + size);
	return 0;
}
