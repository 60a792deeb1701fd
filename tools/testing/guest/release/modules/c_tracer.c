// SPDX-License-Identifier: GPL-2.0
/* Calls each function of the released C interface as it is loaded, and logs what it gets. */
#define pr_fmt(fmt) KBUILD_MODNAME ": " fmt

#include <linux/module.h>
#include <linux/ustack.h>

#define MAX_FRAMES 24

static struct unwind_work plain, detailed;

static void log_addresses(const char *name, const struct unwind_stacktrace *trace)
{
	for (unsigned int i = 0; i < trace->nr; i++)
		pr_info("%s address %lu\n", name, trace->entries[i]);
}

static void log_frame(const char *name, const struct ustack_frame *frame)
{
	pr_info("%s address %llu\n", name, frame->address);
	pr_info("%s detail %u %u %llu %*phN\n", name, frame->method, frame->flags,
		frame->file_offset, frame->build_id_size, frame->build_id);
}

static void on_plain(struct unwind_work *work, struct unwind_stacktrace *trace, u64 cookie)
{
	pr_info("plain cookie %llu\n", cookie);
	log_addresses("plain", trace);
}

static void on_detailed(struct unwind_work *work, struct unwind_stacktrace *trace, u64 cookie)
{
	const struct ustack_trace *full = ustack_trace_of(trace);
	struct ustack_frame frame;

	pr_info("detailed cookie %llu\n", cookie);
	pr_info("detailed end %u\n", ustack_trace_end(full));
	for (unsigned int i = 0; !ustack_trace_frame(full, i, &frame, sizeof(frame)); i++)
		log_frame("detailed", &frame);
}

static void ask(const char *name, struct unwind_work *work)
{
	u64 cookie = 0;

	pr_info("%s request %d\n", name, unwind_deferred_request(work, &cookie));
	pr_info("%s cookie %llu\n", name, cookie);
}

static void walk_now(void)
{
	static struct ustack_frame frames[MAX_FRAMES];
	struct unwind_stacktrace trace;
	enum ustack_end end = USTACK_END_STACK_GONE;
	int nr = ustack_walk_task(current, NULL, frames, sizeof(*frames), MAX_FRAMES, &end);

	pr_info("walk end %u\n", end);
	for (int i = 0; i < nr; i++)
		log_frame("walk", &frames[i]);
	if (!unwind_user_faultable(&trace))
		log_addresses("faultable", &trace);
}

static int __init tracer_init(void)
{
	const struct ustack_opts two = { .size = sizeof(two), .max_stack = 2, .stack_skip = 1 };
	int error = unwind_deferred_init(&plain, on_plain);

	if (error)
		return error;
	error = ustack_init(&detailed, on_detailed, &two);
	if (error) {
		unwind_deferred_cancel(&plain);
		return error;
	}
	ask("plain", &plain);
	ask("plain", &plain);
	ask("detailed", &detailed);
	walk_now();
	return 0;
}
module_init(tracer_init);

static void __exit tracer_exit(void)
{
	unwind_deferred_cancel(&detailed);
	unwind_deferred_cancel(&plain);
}
module_exit(tracer_exit);

MODULE_DESCRIPTION("A C tracer built against ustack's released headers");
MODULE_LICENSE("GPL");
