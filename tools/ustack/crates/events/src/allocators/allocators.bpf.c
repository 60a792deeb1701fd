// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * Following calls of an allocator.
 *
 * A return probe replaces the return address, and then an exception cannot
 * unwind through the function. So the tool puts plain uprobes on its ret
 * instructions, and a return is matched to its call by the stack pointer.
 */
#include "../uprobes/uprobes.h"
#include "wire.h"

/* Blocks have addresses, and frees are sent. */
__u32 finds_leaks SEC(".rodata.event");

/* A thread's outermost call. Those that it makes in turn, as new does of malloc, do not count. */
struct call {
	__u64	sp;		/* 0 if there is none */
	__u64	return_address;
	__u64	function;
	__u64	first_argument;
	__u64	size;
	__u64	old_block;
	__u64	result_at;	/* where the block is put, if it is not returned */
};

struct {
	__uint(type, BPF_MAP_TYPE_TASK_STORAGE);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__type(key, int);
	__type(value, struct call);
} calls SEC(".maps");

/* The role of each uprobe. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, 65536);
	__type(key, struct site);
	__type(value, enum role);
} roles SEC(".maps");

/* The files that need nothing more from the tool: they have their uprobes, or no allocator. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, MAX_EXAMINED);
	__type(key, struct identity);
	__type(value, __u8);
} examined SEC(".maps");

/* The task waits for the tool to read the record of on_mapping(). */
SEC("kprobe/perf_event_mmap")
int hold_mapper(struct pt_regs *regs)
{
	struct vm_area_struct *vma = (struct vm_area_struct *)REGS_FIRST(regs);
	struct task_struct *task = bpf_get_current_task_btf();
	struct file *file = BPF_CORE_READ(vma, vm_file);
	struct identity identity;

	if (!(BPF_CORE_READ(vma, vm_flags) & VM_EXEC) || !file || !is_followed(task))
		return 1;
	identify(&identity, lasting_dentry(file));
	if (!bpf_map_lookup_elem(&examined, &identity))
		hold_for_uprobes(task);
	return 1;
}

static void send_release(struct task_struct *task, __u64 block, enum release_kind how)
{
	struct release release = { .block = block, .how = how };

	if (!finds_leaks || !block)
		return;
	release.header.kind = KIND_RELEASE;
	release.header.exec_id = task->self_exec_id;
	release.header.thread = (__u64)task;
	release.header.process = (__u64)task->signal;
	send(&release, sizeof(release), wakeup(), &losses.frees);
}

static void begin_call(struct call *call, enum role role, struct pt_regs *regs)
{
	__u64 first = REGS_FIRST(regs), second = REGS_SECOND(regs), third = REGS_THIRD(regs);

	if (call->sp)
		lose(&losses.returns);
	call->sp = REGS_SP(regs);
	call->return_address = return_address(regs);
	call->function = REGS_IP(regs);
	call->first_argument = first;
	call->old_block = role == ROLE_REALLOC || role == ROLE_REALLOCARRAY ? first : 0;
	call->result_at = role == ROLE_POSIX_MEMALIGN ? first : 0;

	if (role == ROLE_MALLOC)
		call->size = first;
	else if (role == ROLE_CALLOC)
		call->size = first * second;
	else if (role == ROLE_POSIX_MEMALIGN)
		call->size = third;
	/* A product that overflows to 0 fails, where a size of 0 would free. */
	else if (role == ROLE_REALLOCARRAY)
		call->size = second * third ?: second && third;
	else
		call->size = second;
}

/* Gives the block that the call has allocated, or 0. */
static __u64 end_call(struct task_struct *task, struct call *call, __u64 result)
{
	call->sp = 0;
	if (call->result_at)
		return (__u32)result ? 0 : fetch_word(call->result_at);
	if (!result && call->size)
		send_release(task, call->old_block, RELEASE_UNDONE);
	return result;
}

/* How many of a thread's return probes are searched, innermost first. */
#define MAX_RETURN_PROBES	4

/* Whether another tracer's return probe has replaced the return address of the call. */
static bool has_return_probe(struct task_struct *task, struct call *call)
{
	struct return_instance *pending = task->utask->return_instances;

	for (int i = 0; pending && i < MAX_RETURN_PROBES; i++, pending = pending->next) {
		if (pending->stack == call->sp && pending->orig_ret_vaddr == call->return_address)
			return true;
	}
	return false;
}

/*
 * Handles a probe. Gives a new block, and in @done the call that made it, or else 0.
 * Not inlined, since its variables and a walk's do not fit BPF's stack together.
 */
static __noinline __u64 follow_allocator(struct pt_regs *regs, struct call **done)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct site site = probed_site(regs, task);
	enum role *found = bpf_map_lookup_elem(&roles, &site);
	__u64 sp = REGS_SP(regs);
	struct call *call;
	enum role role;

	if (!found || stopped_at || is_tool(task))
		return 0;
	/* Two tools that recorded each other's allocations would never catch up. */
	if (!follows_family() && is_another_tool(task))
		return 0;
	role = *found;
	/* A lost record would make a wrong total or a false leak, so the program waits instead. */
	hold_for_room(task);
	if (role == ROLE_FREE) {
		send_release(task, REGS_FIRST(regs), RELEASE_FREED);
		return 0;
	}

	call = bpf_task_storage_get(&calls, task, NULL, BPF_LOCAL_STORAGE_GET_F_CREATE);
	if (!call) {
		lose(&losses.samples);
		return 0;
	}
	*done = call;
	if (role == ROLE_CATCH) {
		call->sp = 0;
	} else if (role == ROLE_CLEAR) {
		__u64 block = REGS_FIRST(regs);

		/* memset returns its first argument. Another calloc would get the same as this. */
		if (sp == call->sp && !(__u32)REGS_SECOND(regs) && block != call->first_argument)
			return end_call(task, call, block);
	} else if (role == ROLE_RETURN) {
		if (sp == call->sp &&
		    (return_address(regs) == call->return_address || has_return_probe(task, call)))
			return end_call(task, call, REGS_RESULT(regs));
	} else if (!is_within_call(regs, call->sp, call->return_address) &&
		   !(sp <= call->sp && has_return_probe(task, call))) {
		begin_call(call, role, regs);
		/* Another thread can get the old block before this one returns. */
		send_release(task, call->old_block, RELEASE_RESIZING);
	}
	return 0;
}

DEFINE_EMPTY_JUMPS(uprobe_jumps);

SEC("uprobe.s")
int on_allocator(struct pt_regs *regs)
{
	struct call *call = NULL;
	__u64 block;

	use_task_stack(regs, &uprobe_jumps);
	block = follow_allocator(regs, &call);
	if (block && call)
		take_probed_sample(&(struct measure){
			.weight = call->size,
			.block = finds_leaks ? block : 0,
			.allocator = call->function,
		});
	return 0;
}
