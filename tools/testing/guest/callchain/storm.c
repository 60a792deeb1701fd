// SPDX-License-Identifier: GPL-2.0
/*
 * Atomic walks from NMIs and from deep inside the kernel, while the traced
 * programs change all that they can, tables are evicted and ustack_callchain.ko
 * comes and goes. Each stack is held against the shadow stack of that moment.
 */
#include "../stress/workload.h"
#include "at_once.h"
#include "perf.h"

static struct storm {
	struct workload workload;
	bool armed;
} *storm;

static struct ustack_frame own;
static unsigned long walks, whole, compared, reloads, reclaims;
static bool calm;

static bool is_own(const struct ustack_frame *frame)
{
	return !memcmp(frame->build_id, own.build_id, sizeof(own.build_id));
}

static void fail_with(const struct ut_record *stack, const uint64_t *shadow, const char *why)
{
	const struct ustack_frame *frames = frames_of(stack);

	for (unsigned int i = 0; i < stack->nr; i++)
		printf("%#16llx method %u flags %u offset %#llx\n", frames[i].address,
		       frames[i].method, frames[i].flags, frames[i].file_offset);
	for (unsigned int i = stack->cookie; i--;)
		printf("shadow %#16lx\n", shadow[i]);
	FAIL("a stack of thread %d, with end %u, %s", stack->tid, stack->end, why);
}

/*
 * The shadow stack has each call of this program's functions, but for the
 * innermost few, which may be starting or ending. It lacks calls of libraries.
 */
static notrace void check(const struct ut_record *stack)
{
	const struct ustack_frame *frames = frames_of(stack);
	const uint64_t *shadow = (const void *)(frames + stack->nr);
	int next = (int)stack->cookie - 2, unmatched = 0;
	bool has_matched = false;

	walks++;
	whole += stack->end == USTACK_END_OUTERMOST;
	/* All of these programs have tables, and right ones. */
	if (stack->end == USTACK_END_BAD_TABLE)
		fail_with(stack, shadow, "has led nowhere");

	for (unsigned int i = 1; next >= 0 && i < stack->nr; i++) {
		if (!(frames[i].flags & USTACK_FRAME_TRUSTED))
			return;
		if (frames[i].address == shadow[next]) {
			has_matched = true;
			compared++;
			next--;
		} else if (is_own(&frames[i]) && is_own(&frames[i - 1]) &&
			   (has_matched || ++unmatched > 3)) {
			fail_with(stack, shadow, "has a wrong trusted frame");
		}
	}
	if (next >= 0 && stack->end == USTACK_END_OUTERMOST)
		fail_with(stack, shadow, "is called whole, and lacks frames");
}

static void collect(int tracer)
{
	static uint64_t words[1 << 17];
	char *bytes = (char *)words;
	const struct ut_record *record;
	ssize_t size = TRY(read(tracer, words, sizeof(words)));

	for (ssize_t at = 0; at < size; at += record->size) {
		record = (void *)(bytes + at);
		if (record->type == UT_RECORD_WALK)
			check(record);
	}
}

static void *remap(void *unused)
{
	const bool rests = scale(true, false);

	while (!READ_ONCE(storm->workload.stop)) {
		char *pages = map(4 * PAGE, MAP_PRIVATE | MAP_ANONYMOUS, -1);

		pages[0] = 1;
		pages[2 * PAGE] = 1;
		TRY(mprotect(pages + PAGE, PAGE, PROT_READ | PROT_EXEC));
		descend(1, (void *)sched_yield);
		TRY(munmap(pages, 4 * PAGE));
		if (rests)
			usleep(20000);
	}
	return NULL;
}

static void be_traced(void)
{
	pthread_t thread;

	WAIT_UNTIL(READ_ONCE(storm->armed));
	thread = start_thread(remap, NULL);
	run_workload(&storm->workload);
	join(thread);
	_exit(0);
}

/* perf's samples go through the module while it is there. */
static void *disturb(void *unused)
{
	while (!READ_ONCE(calm)) {
		load("ustack_callchain");
		usleep(scale(500000, 4000000));
		unload("ustack_callchain");
		if (INCREMENT(reloads) % 8 == 1) {
			set_file("/proc/sys/vm/drop_caches", "2");
			INCREMENT(reclaims);
		}
	}
	return NULL;
}

static void arm_all(int tracer, pid_t group)
{
#define ARM_GROUP(...) ARM(tracer, .scope = UT_GROUP, .id = group, __VA_ARGS__)
	ARM_GROUP(.event = UT_NMI, .value = 2000);
	ARM_GROUP(.event = UT_TIMER, .value = 7000);
	ARM_GROUP(.name = "sched_switch");
	ARM_GROUP(.name = "sched_waking");
	ARM_GROUP(.name = "kmem_cache_alloc", .every = scale(13, 1));
	ARM_GROUP(.name = "mm_page_alloc", .every = scale(3, 1));
#ifdef __x86_64__
	ARM_GROUP(.name = "page_fault_user", .every = scale(3, 1));
#endif
	ARM_GROUP(.name = "ma_write", .every = scale(5, 1));
	ARM_GROUP(.name = "sched_process_exec");
	ARM_GROUP(.name = "sched_process_exit");
	ARM_GROUP(.event = UT_KPROBE, .name = "get_page_from_freelist", .every = scale(7, 1));
	ARM_GROUP(.event = UT_KPROBE, .name = "handle_mm_fault", .every = scale(7, 1));
	ARM_GROUP(.event = UT_KPROBE, .name = "ustack_glue_lockless_area", .every = 7);
}

CASE(no_trusted_frame_is_wrong)
{
	const unsigned long goal = scale(3000, 200000);
	const double start = seconds();
	struct perf perfs[cpus()];
	struct ut_counts sum;
	pthread_t disturber;
	pid_t group;
	int tracer;

	enter_scratch();
	storm = shared(sizeof(*storm));
	group = spawn();
	if (!group)
		be_traced();
	TRY(setpgid(group, group));

	tracer = AT_ONCE(.log_kb = 8192, .shadow = shadow_offset());
	prepare_own_tables(tracer);
	own = frames_of(walk_in(tracer, UT_REQUEST))[0];
	CHECK(own.build_id_size);
	arm_all(tracer, group);
	for (int cpu = 0; cpu < cpus(); cpu++)
		perfs[cpu] = perf_at_once_on_cpu(cpu, 10000);
	WRITE_ONCE(storm->armed, true);
	disturber = start_thread(disturb, NULL);

	do {
		usleep(50000);
		CHECK_EQ(waitpid(group, NULL, WNOHANG), 0);
		collect(tracer);
		for (int cpu = 0; cpu < cpus(); cpu++)
			perf_read(&perfs[cpu]);
		if (seconds() - start > scale(280, 3500))
			FAIL("only %lu walks, %lu whole, and %lu reloads", walks, whole, reloads);
	} while (walks < goal || whole < goal / 2 || !has_done_each(&storm->workload, 3) ||
		 READ_ONCE(reloads) < 2);

	WRITE_ONCE(calm, true);
	join(disturber);
	WRITE_ONCE(storm->workload.stop, true);
	reap(group);
	for (int cpu = 0; cpu < cpus(); cpu++)
		perf_close(&perfs[cpu]);

	sum = counts(tracer);
	CHECK((sum.in_nmi || !HAS_NMIS) && sum.in_irq);
	CHECK_OP(compared, >, whole / 4);
	printf("%lu walks, %lu whole, %lu frames compared; %llu refused, %llu not logged\n",
	       walks, whole, compared, sum.refused, sum.dropped);
	printf("%llu in NMIs and breakpoints, %llu in interrupts; %lu reloads, %lu reclaims\n",
	       sum.in_nmi, sum.in_irq, reloads, reclaims);
	print_workload(&storm->workload);
	printf("%.0f s\n", seconds() - start);
}
