// SPDX-License-Identifier: GPL-2.0
/* Loading and unloading every module, while perf records and a tracer requests. */
#include "perf.h"
#include "workload.h"

static const char * const modules[] = {
	"ustack", HAS_PERF_BRIDGE ? "ustack_perf" : "ustack_callchain", "ustack_bpf", "ustack_test",
};

CASE(all_modules_come_and_go_under_load)
{
	struct workload *workload = shared(sizeof(*workload));
	const long rounds = scale(2, 200);
	const double start = seconds();
	unsigned long busy = 0, accepted = 0, chains = 0;
	struct perf perfs[cpus()];
	pid_t child;

	enter_scratch();
	child = spawn();
	if (!child) {
		run_workload(workload);
		_exit(0);
	}
	for (int cpu = 0; cpu < cpus(); cpu++)
		perfs[cpu] = (HAS_PERF_BRIDGE ? perf_on_cpu : perf_at_once_on_cpu)(cpu, 20000);

	for (long round = 0; round < rounds; round++) {
		int tracer;

		for (size_t i = 0; i < ARRAY_SIZE(modules); i++)
			load(modules[i]);
		tracer = TRACER(.opts.max_stack = 4, .log_kb = 4);
		ARM(tracer, .name = "sched_switch", .scope = UT_GROUP);
		ARM(tracer, .event = UT_NMI, .value = 5000, .scope = UT_GROUP);
		WAIT_UNTIL(counts(tracer).delivered >= 20);
		accepted += counts(tracer).queued;
		close(tracer);

		for (size_t i = ARRAY_SIZE(modules); i--;)
			WAIT_UNTIL(try_unload(modules[i]) || (busy++, false));
		for (int cpu = 0; cpu < cpus(); cpu++)
			chains += perf_read(&perfs[cpu]).chains;
	}

	WAIT_UNTIL(has_done_each(workload, 1));
	WRITE_ONCE(workload->stop, true);
	reap(child);
	printf("%ld rounds, %lu requests accepted, %lu stacks for perf, rmmod busy %lu times, %.0f s\n",
	       rounds, accepted, chains, busy, seconds() - start);
	print_workload(workload);
}
