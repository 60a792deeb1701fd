// SPDX-License-Identifier: GPL-2.0
#include <linux/perf_event.h>

#include "attach.h"

struct probes *try_loading(const char *names)
{
	struct probes *probes = probes__open();
	char *words = strdupa(text(" %s ", names));
	struct bpf_program *program;

	load("ustack_bpf");
	CHECK(probes);
	bpf_object__for_each_program(program, probes->obj) {
		const char *word = text(" %s ", bpf_program__name(program));

		bpf_program__set_autoload(program, strstr(words, word));
	}
	return probes__load(probes) ? NULL : probes;
}

static int open_timer(void)
{
	struct perf_event_attr attr = {
		.type = PERF_TYPE_SOFTWARE,
		.size = sizeof(attr),
		.config = PERF_COUNT_SW_CPU_CLOCK,
		.sample_period = 5000000,
		.exclude_kernel = 1,
	};

	return TRY(syscall(SYS_perf_event_open, &attr, 0, -1, -1, 0));
}

struct probes__bss *attach(const char *names)
{
	struct probes *probes = try_loading(names);
	struct probes__bss *bss;

	CHECK(probes);
	CHECK_EQ(probes__attach(probes), 0);
	if (bpf_program__autoload(probes->progs.in_perf_event))
		CHECK(bpf_program__attach_perf_event(probes->progs.in_perf_event, open_timer()));

	bss = probes->bss;
	bss->reading.frame_size = sizeof(struct ustack_frame);
	bss->reading.size = sizeof(bss->walked.frames);
	bss->walking.known.frame_size = sizeof(struct ustack_frame);
	bss->walk_size = sizeof(bss->walking.known);
	bss->traced_tid = gettid();
	return bss;
}
