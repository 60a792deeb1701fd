// SPDX-License-Identifier: GPL-2.0
/* The kfuncs and the raw tracepoint, against the shadow stack. */
#include <sys/prctl.h>

#include "../hazards/fuse_server.h"
#include "attach.h"

static struct probes__bss *bpf;

static void call_getpgid(void)
{
	shadow_syscall(NULL, SYS_getpgid, 0, 0, 0, 0);
}

static void rename_thread(void)
{
	shadow_syscall(NULL, SYS_prctl, PR_SET_NAME, (long)"kfuncs", 0, 0);
}

static void call_probed(void)
{
	shadow_spin(1);
}

static void check_address(uint64_t address, unsigned int index)
{
	if (entered.address[index])
		CHECK_EQ(address, entered.address[index]);
	else
		CHECK(is_spinning(address));
}

/* The kfunc wrote @nr frames of @entered, from its frame @skip on. */
static void check_frames(const struct seen *seen, unsigned int skip, unsigned int nr)
{
	CHECK_EQ(seen->result, nr);
	for (unsigned int i = 0; i < nr; i++) {
		const struct ustack_frame *frame = &seen->frames[i];

		check_address(frame->address, skip + i);
		CHECK_EQ(frame->method == USTACK_METHOD_REGISTERS, !(skip + i));
		CHECK_EQ(!!(frame->flags & USTACK_FRAME_EXACT), !(skip + i));
		CHECK(frame->flags & USTACK_FRAME_TRUSTED);
	}
	CHECK_EQ(seen->frames[nr].address, 0);
}

static void check_whole(const struct seen *seen)
{
	check_frames(seen, 0, entered.nr);
	CHECK_EQ(seen->end, USTACK_END_OUTERMOST);
}

static void check_delivered(const struct probes__bss *reader, uint64_t cookie)
{
	const struct seen *seen = &reader->deliveries[0];

	CHECK(cookie);
	CHECK_EQ(reader->nr_deliveries, 1);
	CHECK_EQ(seen->cookie, cookie);
	CHECK_EQ(seen->nr, entered.nr);
	for (unsigned int i = 0; i < seen->nr; i++)
		check_address(seen->addresses[i], i);
	check_whole(seen);
}

static void request_once(unsigned int levels, void (*trigger)(void))
{
	memset(bpf->deliveries, 0, sizeof(*bpf->deliveries));
	bpf->nr_deliveries = 0;
	bpf->nr_requests = 0;
	bpf->requests_left = 1;
	descend(levels, trigger);
}

static void check_requester(const char *name, void (*trigger)(void))
{
	needs_deferred();
	bpf = attach(text("on_stack %s", name));
	request_once(20, trigger);
	check_delivered(bpf, bpf->cookies[0]);
}

CASE(a_tracepoint_program_requests)
{
	check_requester("in_tracepoint", call_getpgid);
}

CASE(raw_and_btf_tracepoint_programs_request)
{
	check_requester("in_raw_tracepoint", rename_thread);
	check_requester("in_btf_tracepoint", rename_thread);
}

CASE(a_kprobe_program_requests)
{
	check_requester("in_kprobe", call_getpgid);
}

CASE(an_fentry_program_requests)
{
	check_requester("in_fentry", call_getpgid);
}

CASE(a_uprobe_program_requests)
{
	check_requester("in_uprobe", call_probed);
}

static void spin_until_sampled(void)
{
	while (!READ_ONCE(bpf->nr_deliveries))
		shadow_spin(10000000);
}

CASE(a_perf_event_program_requests)
{
	needs_deferred();
	bpf = attach("on_stack in_perf_event");

	/* A sample may land between two spins, where the shadow stack does not hold. */
	WAIT_UNTIL((request_once(20, spin_until_sampled),
		    is_spinning(bpf->deliveries[0].addresses[0])));
	check_delivered(bpf, bpf->cookies[0]);
}

CASE(unrelated_programs_share_one_delivery)
{
	struct probes__bss *other = attach("on_stack in_fentry");

	needs_deferred();
	bpf = attach("on_stack in_tracepoint");
	other->requests_left = 1;
	request_once(5, call_getpgid);
	CHECK_EQ(other->cookies[0], bpf->cookies[0]);
	check_delivered(bpf, bpf->cookies[0]);
	check_delivered(other, other->cookies[0]);

	request_once(5, call_getpgid);
	CHECK_OP(bpf->cookies[0], !=, other->cookies[0]);
	CHECK_EQ(other->nr_deliveries, 2);
}

CASE(a_request_during_delivery_brings_no_second_one)
{
	struct probes__bss *again = attach("in_delivery");

	again->requests_left = MAX_NOTES;
	check_requester("in_tracepoint", call_getpgid);
	CHECK_EQ(again->nr_requests, 1);
	CHECK_EQ(again->cookies[0], bpf->cookies[0]);
}

static void *exit_traced(void *unused)
{
	bpf->traced_tid = gettid();
	return NULL;
}

CASE(an_exiting_task_gets_zero)
{
	bpf = attach("on_stack in_exit");
	bpf->cookies[0] = 1;
	bpf->requests_left = 1;
	join(start_thread(exit_traced, NULL));
	WAIT_UNTIL(READ_ONCE(bpf->nr_requests));
	CHECK_EQ(bpf->cookies[0], 0);
	CHECK_EQ(bpf->nr_deliveries, 0);
}

CASE(without_deferred_requests_a_program_gets_zero)
{
	bpf = attach("on_stack in_tracepoint");
	bpf->cookies[0] = 1;
	request_once(1, call_getpgid);
	CHECK_EQ(bpf->nr_requests, 1);
	CHECK_EQ(bpf->cookies[0], 0);
	CHECK_EQ(bpf->nr_deliveries, 0);
}

CASE(a_reader_cuts_and_skips_for_itself)
{
	const struct seen *seen;

	needs_deferred();
	bpf = attach("on_stack in_tracepoint");
	seen = &bpf->deliveries[0];

	bpf->reading.first = 3;
	bpf->reading.size = 5 * sizeof(struct ustack_frame) - 1;
	request_once(20, call_getpgid);
	check_frames(seen, 3, 4);

	bpf->reading.frame_size = USTACK_FRAME_SIZE_ADDRESS;
	bpf->reading.size = sizeof(seen->frames);
	request_once(20, call_getpgid);
	CHECK_EQ(seen->result, entered.nr - 3);
	CHECK(!memcmp(seen->frames, &entered.address[3], seen->result * sizeof(uint64_t)));

	bpf->reading.first = -1;
	request_once(20, call_getpgid);
	check_frames(seen, 0, 0);
}

CASE(bad_reads_are_refused)
{
	static const unsigned int bad_sizes[] = { 0, 1, 12, -1 };

	needs_deferred();
	bpf = attach("on_stack in_tracepoint read_too_late");
	bpf->reading.cookie_offset = 1;
	request_once(1, call_getpgid);
	CHECK_EQ(bpf->deliveries[0].result, -ENOENT);

	bpf->reading.cookie_offset = 0;
	for (unsigned int i = 0; i < ARRAY_SIZE(bad_sizes); i++) {
		bpf->reading.frame_size = bad_sizes[i];
		request_once(1, call_getpgid);
		CHECK_EQ(bpf->deliveries[0].result, -EINVAL);
	}

	bpf->walked.result = 0;
	call_getpgid();
	CHECK_EQ(bpf->walked.result, -ENOENT);
}

CASE(the_raw_tracepoint_reaches_the_depth_limit)
{
	const struct seen *seen;

	needs_deferred();
	bpf = attach("on_stack in_tracepoint");
	seen = &bpf->deliveries[0];

	request_once(1, call_getpgid);
	request_once(1 + DEPTH_LIMIT - entered.nr, call_getpgid);
	CHECK_EQ(entered.nr, DEPTH_LIMIT);
	check_delivered(bpf, bpf->cookies[0]);

	request_once(DEPTH_LIMIT, call_getpgid);
	CHECK_EQ(seen->nr, DEPTH_LIMIT);
	CHECK_EQ(seen->end, USTACK_END_DEPTH);
	CHECK(!memcmp(seen->addresses, entered.address, sizeof(seen->addresses)));
	check_frames(seen, 0, DEPTH_LIMIT);
}

static void walk_once(unsigned int levels, void (*trigger)(void))
{
	memset(&bpf->walked, 0, sizeof(bpf->walked));
	descend(levels, trigger);
}

CASE(sleepable_programs_walk_at_once)
{
	bpf = attach("walk_in_uprobe walk_in_fentry");
	walk_once(20, call_getpgid);
	check_whole(&bpf->walked);

	walk_once(20, call_probed);
	check_whole(&bpf->walked);
	CHECK_EQ(bpf->walked.frames[0].address, shadow_spin);

	walk_once(DEPTH_LIMIT, call_probed);
	check_frames(&bpf->walked, 0, DEPTH_LIMIT);
	CHECK_EQ(bpf->walked.end, USTACK_END_DEPTH);

	bpf->walking.known.stack_skip = 2;
	walk_once(20, call_probed);
	check_frames(&bpf->walked, 2, entered.nr - 2);
}

/* NFS reaches such a hook from inside mmap(). */
CASE(a_sleepable_hook_walks_under_its_tasks_own_mmap_lock)
{
	static const unsigned int locks[] = { 0, UT_WRITE_LOCKED, UT_READ_LOCKED };
	int tracer = TRACER();

	bpf = attach("walk_in_hook");
	bpf->hooked = UT_HOOK_COMMAND;
	/* The signal only turns a deadlock into a failure. */
	alarm(scale(60, 300));
	for (unsigned int i = 0; i < ARRAY_SIZE(locks); i++) {
		memset(&bpf->walked, 0, sizeof(bpf->walked));
		run_step(tracer, UT_HOOK | locks[i], 0);
		check_whole(&bpf->walked);
	}
}

static uint64_t frame_address;

static void note_frame_and_call(void)
{
	frame_address = (uint64_t)__builtin_dwarf_cfa();
	call_getpgid();
}

CASE(stack_pointers_come_with_the_one_delivery)
{
	needs_deferred();
	bpf = attach("on_stack in_tracepoint read_stack_pointers");
	request_once(5, note_frame_and_call);
	CHECK_EQ(bpf->walked.result, -ENODATA);

	bpf->request_flags = USTACK_STACK_POINTERS;
	request_once(5, note_frame_and_call);
	check_delivered(bpf, bpf->cookies[0]);
	CHECK_EQ(bpf->walked.result, entered.nr);
	CHECK_EQ(bpf->walked.addresses[3], frame_address);
	CHECK_EQ(bpf->deliveries[0].frames[3].stack_pointer, frame_address);

	bpf->request_flags = USTACK_NO_WAIT;
	request_once(5, note_frame_and_call);
	CHECK_EQ(bpf->cookies[0], 0);
}

static void call_from_own_caller(void)
{
	bpf->walking_from.ip = (uint64_t)__builtin_return_address(0);
	bpf->walking_from.sp = (uint64_t)__builtin_dwarf_cfa();
	call_getpgid();
}

static bool walks_whole(void (*trigger)(void))
{
	walk_once(20, trigger);
	return bpf->walked.result > 0 && bpf->walked.end == USTACK_END_OUTERMOST;
}

CASE(any_program_walks_at_once_if_it_waits_for_nothing)
{
	bpf = attach("walk_atomic");
	bpf->walking_from.walk.frame_size = sizeof(struct ustack_frame);
	WAIT_UNTIL(walks_whole(call_getpgid));
	check_whole(&bpf->walked);

	WAIT_UNTIL(walks_whole(call_from_own_caller));
	CHECK_EQ(bpf->walked.result, entered.nr - 3);
	for (unsigned int i = 3; i < entered.nr; i++)
		CHECK_EQ(bpf->walked.frames[i - 3].address, entered.address[i]);
}

CASE(bad_walks_are_refused)
{
	const struct later_walk good = { .known.frame_size = sizeof(struct ustack_frame) };
	const struct {
		struct later_walk walk;
		unsigned int size;
		int error;
	} bad[] = {
		{ good, sizeof(good.known) - 1, EINVAL },
		{ { good.known, .unknown = 1 }, sizeof(good), E2BIG },
		{ { .known.frame_size = 0 }, sizeof(good), EINVAL },
		{ { .known.frame_size = 12 }, sizeof(good), EINVAL },
		{ { .known = { .frame_size = 8, .flags = 1U << 31 } }, sizeof(good), EINVAL },
	};

	bpf = attach("walk_in_fentry");
	for (unsigned int i = 0; i < ARRAY_SIZE(bad); i++) {
		bpf->walking = bad[i].walk;
		bpf->walk_size = bad[i].size;
		walk_once(1, call_getpgid);
		CHECK_EQ(bpf->walked.result, -bad[i].error);
	}
	bpf->walking = good;
	bpf->misalignment = 1;
	walk_once(1, call_getpgid);
	CHECK_EQ(bpf->walked.result, -EINVAL);

	bpf->misalignment = 0;
	walk_once(1, call_getpgid);
	check_whole(&bpf->walked);
}

CASE(a_program_that_cannot_sleep_cannot_walk)
{
	CHECK(try_loading("walk_in_uprobe"));
	libbpf_set_print(NULL);
	CHECK(!try_loading("walk_awake"));
}

/* Call @trigger through a new library whose tables are on disk only, as none in /tmp can be. */
static void through_evicted_tables(void (*trigger)(void))
{
	const char *path = text("build/testing/bpf/%s-%f.so", getenv("USTACK_KERNEL"), seconds());
	struct library library;

	write_library(path, NARROW);
	library = open_library(path);
	evict_tables(&library, path);
	library.hop(trigger);
	TRY(unlink(path));
}

CASE(evicted_tables_are_faulted_in)
{
	needs_deferred();
	bpf = attach("on_stack in_tracepoint walk_in_uprobe");
	bpf->requests_left = 1;
	through_evicted_tables(call_getpgid);
	check_delivered(bpf, bpf->cookies[0]);

	through_evicted_tables(call_probed);
	check_whole(&bpf->walked);
}

/* Such a walk starts the read. A disk might finish it in time, but this server never does. */
CASE(a_walk_that_may_not_wait_ends_at_evicted_tables)
{
	struct fuse_server *server;
	struct library library;

	enter_scratch();
	server = mount_fuse("fuse", NARROW, FUSE_ASYNC_READ);
	bpf = attach("walk_in_uprobe");
	call_probed();
	check_whole(&bpf->walked);

	library = open_library("fuse/library.so");
	evict_tables(&library, "fuse/library.so");
	WRITE_ONCE(server->silent, true);
	memset(&bpf->walked, 0, sizeof(bpf->walked));
	bpf->walking.known.flags = USTACK_NO_WAIT;
	library.hop(call_probed);
	/* The leaf, its caller and the library's function. */
	check_frames(&bpf->walked, 0, 3);
	CHECK_EQ(bpf->walked.end, USTACK_END_WOULD_WAIT);
	/* Unloading the library would read from the silent server. */
	_exit(0);
}

CASE(frames_have_build_ids_and_file_offsets)
{
	struct library library;
	unsigned int found = 0;

	needs_deferred();
	bpf = attach("on_stack in_tracepoint");
	enter_scratch();
	write_library("hop.so", NARROW);
	library = open_library("./hop.so");
	bpf->requests_left = 1;
	library.hop(call_getpgid);
	check_delivered(bpf, bpf->cookies[0]);

	for (unsigned int i = 0; i < entered.nr; i++) {
		const struct ustack_frame *frame = &bpf->deliveries[0].frames[i];
		uint64_t offset = frame->address - (uint64_t)library.base;

		CHECK(frame->flags & USTACK_FRAME_IN_FILE);
		if (offset < image_of(NARROW)->size) {
			CHECK_EQ(frame->file_offset, offset);
			CHECK_EQ(frame->build_id_size, 8);
			CHECK(!memcmp(frame->build_id, "\x60\x0d\xc0\xde\x60\x0d\xc0\xde", 8));
			CHECK_EQ(frame[1].method, USTACK_METHOD_SFRAME);
			found++;
		}
	}
	CHECK_EQ(found, 1);
}

CASE(a_loaded_program_keeps_the_module_in)
{
	struct probes *probes = try_loading("in_tracepoint");

	CHECK(probes);
	CHECK(!try_unload("ustack_bpf"));
	probes__destroy(probes);
	unload("ustack_bpf");
}

CASE(a_program_sleeps_for_up_to_a_second)
{
	double start;

	bpf = attach("nap_in_uprobe");
	bpf->naps = 1;
	bpf->nap_ms = 1001;
	call_probed();
	CHECK_EQ(bpf->walked.result, -EINVAL);

	bpf->nap_ms = 200;
	start = seconds();
	call_probed();
	CHECK_EQ(bpf->walked.result, 0);
	/* It counts in ticks, and the first may be nearly over. */
	CHECK(seconds() - start >= 0.19);
}

CASE(a_task_that_sleeps_in_a_program_can_be_killed)
{
	pid_t child = spawn();

	if (!child) {
		bpf = attach("nap_in_uprobe");
		bpf->naps = 1000;
		bpf->nap_ms = 1000;
		call_probed();
		_exit(0);
	}
	WAIT_UNTIL(state_of(child) == 'I');
	TRY(kill(child, SIGKILL));
	WAIT_UNTIL(state_of(child) == 'Z');
	CHECK_EQ(status_of(child), SIGKILL);
}
