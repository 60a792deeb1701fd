// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * The kernel's half of "ustack record". Each event sends a sample with its
 * kernel stack and a cookie; the user stack follows with the same cookie.
 *
 * Programs on perf events return 1 where 0 would hide the event from others. One
 * that can be preempted must stay on the task's stack: see use_task_stack().
 */
#include "cgroups.h"
#include "tasks.h"

#ifdef UPROBES
#include "allocations.h"
#endif

/* There is a build for each. Both have request_stack() and request_probed_stack(). */
#ifdef OWN_WALKS
#include "stacks/walked.h"
#else
#include "stacks/deferred.h"
#endif

char LICENSE[] SEC("license") = "Dual MIT/GPL";

/* Without @ctx there is no kernel stack. */
static __always_inline void send_sample(void *ctx, __u64 cookie, enum kind kind, __u64 weight,
					__u64 since, __u64 block, __u64 allocator)
{
	struct draft *draft = take_draft();
	struct sample *sample;
	long size;

	if (!draft) {
		lose(&losses.samples);
		return;
	}
	sample = &draft->sample;
	describe(&sample->header, kind, bpf_get_current_task_btf());
	sample->cookie = cookie;
	sample->weight = weight;
	sample->since = since;
	sample->for_lock = kind == KIND_SAMPLE && since;
	sample->time = since ?: bpf_ktime_get_ns();
	sample->cgroup = announce_cgroup(bpf_get_current_task_btf());
	sample->block = block;
	sample->allocator = allocator;
	bpf_get_current_comm(sample->comm, sizeof(sample->comm));
	size = ctx ? bpf_get_stack(ctx, sample->kernel, sizeof(sample->kernel), 0) : 0;
	if (size < 0)
		size = 0;

	send(sample, offsetof(struct sample, kernel) + size, wakeup(), &losses.samples);
	drop_draft(draft);
}

static __always_inline void sample(void *ctx, enum kind kind, __u64 weight, __u64 since)
{
	send_sample(ctx, request_stack(), kind, weight, since, 0, 0);
}

static __always_inline void count(void *ctx)
{
	if (!stopped_at && is_traced(bpf_get_current_task_btf()))
		sample(ctx, KIND_SAMPLE, 1, 0);
}

SEC("perf_event")
int on_timer(void *ctx)
{
	count(ctx);
	return 0;
}

/* Moves whenever a CPU takes a step towards being online or offline. */
__u64 hotplug_steps SEC(".data.hotplug");

SEC("tp_btf/cpuhp_exit")
int on_hotplug(void *ctx)
{
	struct header header = { .kind = KIND_WAKE_UP };

	__sync_fetch_and_add(&hotplug_steps, 1);
	/* If the ring is full, the tool is awake. */
	bpf_ringbuf_output(&ring, &header, sizeof(header), BPF_RB_FORCE_WAKEUP);
	return 0;
}

DEFINE_EMPTY_JUMPS(tracepoint_jumps);

SEC("tracepoint")
int on_tracepoint(void *ctx)
{
	use_task_stack(ctx, &tracepoint_jumps);
	count(ctx);
	return 1;
}

SEC("kprobe")
int on_kprobe(void *ctx)
{
	count(ctx);
	return 1;
}

static __u64 time_since(__u64 since)
{
	__u64 until = stopped_at ?: bpf_ktime_get_ns();

	return until > since ? until - since : 0;
}

SEC("tp_btf/sched_switch")
int BPF_PROG(on_sleep, bool preempt, struct task_struct *prev, struct task_struct *next,
	     unsigned int state)
{
	struct thread *thread;

	if (preempt || state == TASK_RUNNING || (state & TASK_DEAD) || stopped_at)
		return 0;
	/* A first sieve. The tool decides by the names in the kernel stack. */
	if ((config.locks && !may_be_in_futex(user_regs(prev))) || !is_traced(prev))
		return 0;

	thread = make_thread(prev);
	if (thread && !thread->contending_since)
		thread->asleep_since = bpf_ktime_get_ns();
	return 0;
}

/* Runs in the task that woke, on the kernel stack that it slept on. */
SEC("tp_btf/sched_exit_tp")
int on_wake(void *ctx)
{
	struct thread *thread = find_thread(bpf_get_current_task_btf());
	__u64 since;

	if (!thread || !thread->asleep_since)
		return 0;
	since = thread->asleep_since;
	thread->asleep_since = 0;
	sample(ctx, KIND_SLEEP, time_since(since), since);
	return 0;
}

SEC("tp_btf/contention_begin")
int on_contention(__u64 *ctx)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct thread *thread;

	if (stopped_at || !is_traced(task))
		return 0;

	/* A mutex begins twice, and a lock's slow path takes other locks. */
	thread = make_thread(task);
	if (thread && !thread->contending_since) {
		thread->lock = ctx[0];
		thread->contending_since = bpf_ktime_get_ns();
	}
	return 0;
}

DEFINE_EMPTY_JUMPS(contention_jumps);

SEC("tp_btf/contention_end")
int on_acquired(__u64 *ctx)
{
	struct thread *thread = find_thread(bpf_get_current_task_btf());
	__u64 since;

	use_task_stack(ctx, &contention_jumps);
	if (!thread || !thread->contending_since || thread->lock != ctx[0])
		return 0;
	since = thread->contending_since;
	sample(ctx, KIND_SAMPLE, time_since(since), since);
	thread->contending_since = 0;
	return 0;
}

/* An iterator's output is a series of records, each after its size. */
static __always_inline void print(struct bpf_iter__task *ctx, void *record, __u64 size)
{
	__u64 prefix = size;

	bpf_seq_write(ctx->meta->seq, &prefix, sizeof(prefix));
	bpf_seq_write(ctx->meta->seq, record, size);
}

/* Starts to time the sleep that a thread was in before the recording. */
static __always_inline void adopt_sleep(struct task_struct *task)
{
	struct thread *thread = make_thread(task);
	__u64 now = bpf_ktime_get_ns();

	/* If it woke meanwhile, on_wake() may have looked too early. */
	if (thread && !thread->contending_since &&
	    !__sync_val_compare_and_swap(&thread->asleep_since, 0, now) &&
	    task->__state == TASK_RUNNING)
		__sync_val_compare_and_swap(&thread->asleep_since, now, 0);
}

/* Lists the followed processes. Before the first period, it takes in the tasks that are there. */
SEC("iter/task")
int list_processes(struct bpf_iter__task *ctx)
{
	struct task_struct *task = ctx->task;
	bool is_start = !period.number;
	struct header header;

	if (!task)
		return 0;
	if (is_start && config.scope == SCOPE_PROCESS && !is_tool(task))
		adopt(task);
	if (!is_followed(task))
		return 0;

	if (is_start && config.waits && is_traced(task) && task->__state != TASK_RUNNING &&
	    !(task->__state & TASK_DEAD))
		adopt_sleep(task);
	if (task->pid == task->tgid) {
		describe(&header, KIND_PROCESS, task);
		print(ctx, &header, sizeof(header));
	}
	return 0;
}

/* Names cannot tell: the kernel leaves a lock's functions out of another task's stack. */
static bool is_blocked_on_lock(struct task_struct *task)
{
	return task->blocked_on || (bpf_core_field_exists(task->blocker) && task->blocker);
}

/* Lists the threads that are waiting as a period ends. The last one stops the recording. */
SEC("iter/task")
int at_end(struct bpf_iter__task *ctx)
{
	struct task_struct *task = ctx->task;
	struct thread *thread;
	struct sample *sample;
	struct draft *draft;
	__u64 since;
	long size;

	if (!stopped_at && !period.goes_on)
		stopped_at = bpf_ktime_get_ns();
	if (!task)
		return 0;
	thread = find_thread(task);
	since = thread ? thread->asleep_since ?: thread->contending_since : 0;
	if (!thread || !since)
		return 0;

	draft = take_draft();
	if (!draft) {
		lose(&losses.samples);
		return 0;
	}
	sample = &draft->sample;
	describe(&sample->header, KIND_STILL_ASLEEP, task);
	sample->cookie = 0;
	sample->weight = time_since(since);
	sample->since = since;
	sample->for_lock = thread->contending_since || is_blocked_on_lock(task);
	sample->time = since;
	sample->cgroup = announce_cgroup(task);
	sample->block = 0;
	sample->allocator = 0;
	bpf_core_read(sample->comm, sizeof(sample->comm), &task->comm);
	size = bpf_get_task_stack(task, sample->kernel, sizeof(sample->kernel), 0);
	if (size < 0)
		size = 0;

	print(ctx, sample, offsetof(struct sample, kernel) + size);
	drop_draft(draft);
	return 0;
}

/* Asking for the few names that a profile needs is far quicker than reading /proc/kallsyms. */
struct symbol {
	__u64 address;
	char name[504];
};

char symbol_name[sizeof(((struct symbol *)0)->name)];

SEC("syscall")
int name_kernel_address(struct symbol *symbol)
{
	BPF_SNPRINTF(symbol_name, sizeof(symbol_name), "%ps", symbol->address);
	__builtin_memcpy(symbol->name, symbol_name, sizeof(symbol_name));
	return 0;
}

/* These have a build of their own, since their types and maps make any build slower to load. */
#ifdef UPROBES

/* For a sleepable program on a uprobe, which has no kernel stack. */
static __always_inline void sample_probe(__u64 weight, __u64 block, __u64 allocator)
{
	__u64 cookie;
	bool wanted;

	bpf_rcu_read_lock();
	wanted = !stopped_at && is_traced(bpf_get_current_task_btf());
	bpf_rcu_read_unlock();
	if (!wanted)
		return;
	cookie = request_probed_stack();

	/* Threads that are preempted with a draft in hand could use them all up. */
	bpf_rcu_read_lock();
	bpf_preempt_disable();
	send_sample(NULL, cookie, KIND_SAMPLE, weight, 0, block, allocator);
	bpf_preempt_enable();
	bpf_rcu_read_unlock();
}

DEFINE_EMPTY_JUMPS(uprobe_jumps);

SEC("uprobe.s")
int on_uprobe(void *ctx)
{
	use_task_stack(ctx, &uprobe_jumps);
	sample_probe(1, 0, 0);
	return 0;
}

SEC("uprobe.s")
int on_allocator(struct pt_regs *regs)
{
	struct call *call = NULL;
	__u64 block;

	use_task_stack(regs, &uprobe_jumps);
	block = follow_allocator(regs, &call);
	if (block && call)
		sample_probe(call->size, config.leaks ? block : 0,
			     config.stack_skip ? 0 : call->function);
	return 0;
}

/* Lists the threads that lack some uprobes, each as its ID and a mask of the lacking slots. */
SEC("iter/task")
int list_unprobed(struct bpf_iter__task *ctx)
{
	struct task_struct *task = ctx->task;
	__u64 record[2];

	if (!task || !is_followed(task))
		return 0;
	record[0] = visible_tid(task);
	record[1] = lacking_slots(task);
	if (record[1])
		print(ctx, record, sizeof(record));
	return 0;
}

#endif /* UPROBES */
