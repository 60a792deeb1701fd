// SPDX-License-Identifier: GPL-2.0
/* A program of each type that can use the kfuncs. Each acts for one thread only. */
#include <linux/bpf.h>

#include "probes.h"

#define GETPGID SYSCALL_PREFIX "sys_getpgid"

char LICENSE[] SEC("license") = "GPL";

__u32 traced_tid;

__u32 requests_left;
__u32 nr_requests;
__u64 cookies[MAX_NOTES];

struct read_arguments reading;
__u32 nr_deliveries;
struct seen deliveries[MAX_NOTES];

struct later_walk walking;
__u32 walk_size;
__u32 misalignment;
__u32 hooked;
struct seen walked;

__u32 request_flags;
struct ustack_bpf_walk_from walking_from;
struct bpf_stack_build_id build_ids[HELPER_DEPTH];
__s64 stack_id;

__u32 naps;
__u32 nap_ms;

struct {
	__uint(type, BPF_MAP_TYPE_STACK_TRACE);
	__uint(max_entries, 16);
	__type(key, __u32);
	__type(value, __u64[HELPER_DEPTH]);
} stacks SEC(".maps");

static __always_inline int is_traced(void)
{
	return (__u32)bpf_get_current_pid_tgid() == traced_tid;
}

static __always_inline int request(void)
{
	__u32 index = nr_requests;

	if (is_traced() && requests_left && index < MAX_NOTES) {
		cookies[index] = request_flags ? bpf_ustack_request_with(request_flags) :
						 bpf_ustack_request();
		requests_left--;
		nr_requests++;
	}
	return 0;
}

SEC("tracepoint/syscalls/sys_enter_getpgid") int in_tracepoint(void *ctx) { return request(); }
SEC("raw_tp/task_rename") int in_raw_tracepoint(void *ctx) { return request(); }
SEC("tp_btf/task_rename") int in_btf_tracepoint(void *ctx) { return request(); }
SEC("kprobe/" GETPGID) int in_kprobe(void *ctx) { return request(); }
SEC("fentry/" GETPGID) int in_fentry(void *ctx) { return request(); }
SEC("uprobe//proc/self/exe:shadow_spin") int in_uprobe(void *ctx) { return request(); }
SEC("perf_event") int in_perf_event(void *ctx) { return request(); }
SEC("tp_btf/sched_process_exit") int in_exit(void *ctx) { return request(); }
SEC("raw_tp/ustack_stack") int in_delivery(void *ctx) { return request(); }

SEC("raw_tp/ustack_stack")
int on_stack(struct bpf_raw_tracepoint_args *event)
{
	__u64 index = nr_deliveries, nr = event->args[1], size = reading.size;
	struct seen *seen;

	if (!is_traced() || index >= MAX_NOTES)
		return 0;
	seen = &deliveries[index];
	nr_deliveries++;

	seen->cookie = event->args[0];
	seen->nr = nr;
	seen->end = event->args[2];
	if (nr <= DEPTH_LIMIT)
		bpf_probe_read_kernel(seen->addresses, nr * sizeof(__u64), (void *)event->args[3]);
	if (size <= sizeof(seen->frames))
		seen->result = bpf_ustack_read(seen->cookie + reading.cookie_offset, reading.first,
					       reading.frame_size, seen->frames, size);
	return 0;
}

SEC("raw_tp/ustack_stack")
int read_stack_pointers(struct bpf_raw_tracepoint_args *event)
{
	if (is_traced())
		walked.result = bpf_ustack_read_stack_pointers(event->args[0], 0, walked.addresses,
							       sizeof(walked.addresses));
	return 0;
}

SEC("kprobe/" GETPGID)
int walk_atomic(void *ctx)
{
	if (is_traced()) {
		walked.result = bpf_ustack_walk_atomic(&walking_from, sizeof(walking_from),
						       walked.frames, sizeof(walked.frames));
		walked.end = walking_from.walk.end;
	}
	return 0;
}

SEC("kprobe/" GETPGID)
int use_helpers(void *ctx)
{
	if (is_traced()) {
		walked.result = bpf_get_stack(ctx, build_ids, sizeof(build_ids),
					      BPF_F_USER_STACK | BPF_F_USER_BUILD_ID);
		stack_id = bpf_get_stackid(ctx, &stacks, BPF_F_USER_STACK | BPF_F_REUSE_STACKID);
	}
	return 0;
}

SEC("tracepoint/syscalls/sys_enter_getpgid")
int read_too_late(void *ctx)
{
	if (is_traced())
		walked.result = bpf_ustack_read(cookies[0], 0, sizeof(*walked.frames),
						walked.frames, sizeof(walked.frames));
	return 0;
}

static __always_inline int walk(void)
{
	__u64 size = walk_size;

	if (is_traced() && size <= sizeof(walking)) {
		void *frames = (char *)walked.frames + (misalignment & 1);

		walked.result = bpf_ustack_walk(&walking, size, frames, sizeof(walked.frames) - 1);
		walked.end = walking.known.end;
	}
	return 0;
}

static __always_inline int is_hooked(__u64 *args)
{
	return (__u32)args[1] == hooked;
}

SEC("uprobe.s//proc/self/exe:shadow_spin") int walk_in_uprobe(void *ctx) { return walk(); }
SEC("fentry.s/" GETPGID) int walk_in_fentry(void *ctx) { return walk(); }
SEC("lsm.s/file_ioctl") int walk_in_hook(__u64 *args) { return is_hooked(args) ? walk() : 0; }
SEC("uprobe//proc/self/exe:shadow_spin") int walk_awake(void *ctx) { return walk(); }

SEC("uprobe.s//proc/self/exe:shadow_spin")
int nap_in_uprobe(void *ctx)
{
	for (__u32 i = 0; is_traced() && i < naps && i < 1000; i++)
		walked.result = bpf_ustack_sleep(nap_ms);
	return 0;
}
