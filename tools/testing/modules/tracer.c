// SPDX-License-Identifier: GPL-2.0
/*
 * One tracer. A breach of the contract that shows here is a kernel warning,
 * which fails whatever test is running.
 */
#include <linux/file.h>
#include <linux/sched.h>
#include <linux/string.h>

#include "internal.h"

static_assert(offsetof(struct ut_opts, future) == sizeof(struct ustack_opts));

struct ut_tracer *ut_tracer_of(struct file *file)
{
	struct ut_tracer *tracer;

	if (!file || file->f_op != &ut_fops)
		return NULL;
	tracer = file->private_data;
	/* Pairs with the release in ut_register(). */
	return smp_load_acquire(&tracer->ready) ? tracer : NULL;
}

const struct ustack_opts *ut_opts(struct ut_tracer *tracer)
{
	return tracer->config.flags & UT_PLAIN ? NULL : (void *)&tracer->config.opts;
}

int ut_request(struct ut_tracer *tracer, u32 tag, u64 *cookie)
{
	struct ut_record record = { .type = UT_RECORD_REQUEST, .tag = tag, .cookie = ~0ULL };

	if (tracer->config.flags & UT_AT_ONCE) {
		record.result = ut_walk_at_once(tracer);
	} else {
		record.result = unwind_deferred_request(&tracer->work, &record.cookie);
		WARN_ONCE(record.result > 1 || (record.result < 0) != !record.cookie,
			  "a request gave %d and cookie %#llx\n", record.result, record.cookie);
	}

	atomic64_inc(record.result < 0 ? &tracer->refused :
		     record.result ? &tracer->repeated : &tracer->queued);
	if (in_nmi())
		atomic64_inc(&tracer->in_nmi);
	else if (in_hardirq())
		atomic64_inc(&tracer->in_irq);

	if (tracer->config.flags & UT_LOG_REQUESTS)
		ut_log_add(&tracer->log, &record, NULL, 0);
	if (cookie)
		*cookie = record.cookie;
	return record.result;
}

/* Frames that are copied together are those that come one by one. */
static void check_ranges(const struct ustack_trace *trace, unsigned int nr)
{
	const unsigned int first = nr / 2, most = 3, expected = min(most, nr - first);
	u8 frames[4][USTACK_FRAME_SIZE_BASIC];
	struct ustack_frame whole;
	u64 pointers[4];
	int has_pointers;

	memset(frames, UT_POISON, sizeof(frames));
	memset(pointers, UT_POISON, sizeof(pointers));
	WARN_ON_ONCE(ustack_trace_frames(trace, first, frames, sizeof(*frames), most) != expected);
	has_pointers = ustack_trace_stack_pointers(trace, first, pointers, most);
	WARN_ON_ONCE(has_pointers != expected && has_pointers != -ENODATA);
	WARN_ON_ONCE(memchr_inv(frames[expected], UT_POISON, sizeof(*frames)));
	WARN_ON_ONCE(memchr_inv(&pointers[expected], UT_POISON, sizeof(*pointers)));

	for (unsigned int i = 0; i < expected; i++) {
		ustack_trace_frame(trace, first + i, &whole, sizeof(whole));
		/* That flag describes fields that these frames lack. */
		whole.flags &= ~USTACK_FRAME_IN_FILE;
		WARN_ON_ONCE(memcmp(frames[i], &whole, sizeof(*frames)));
		WARN_ON_ONCE(whole.stack_pointer != (has_pointers > 0 ? pointers[i] : 0));
	}
}

static void log_stack(struct ut_tracer *tracer, struct unwind_stacktrace *stack, u64 cookie)
{
	const struct ustack_trace *trace = ustack_trace_of(stack);
	const size_t size = tracer->config.frame_size;
	struct ut_record record = {
		.type = UT_RECORD_STACK,
		.cookie = cookie,
		.end = ustack_trace_end(trace),
		.nr = stack->nr,
	};
	union {
		struct ustack_frame frame;
		u8 bytes[UT_MAX_FRAME_SIZE + 8];
	} out;
	long at = ut_log_begin(&tracer->log, &record, stack->nr * size);

	if (at < 0)
		return;

	for (unsigned int i = 0; i < stack->nr; i++) {
		memset(out.bytes, UT_POISON, size + 8);
		record.result = ustack_trace_frame(trace, i, &out.frame, size);
		WARN_ONCE(!record.result && out.frame.address != stack->entries[i],
			  "frame %u is not entry %u\n", i, i);
		WARN_ONCE(memchr_inv(out.bytes + size, UT_POISON, 8),
			  "a frame overran %zu bytes\n", size);
		ut_log_write(&tracer->log, at + sizeof(record) + i * size, out.bytes, size);
	}
	WARN_ONCE(ustack_trace_frame(trace, stack->nr, &out.frame, sizeof(out.frame)) != -ENOENT,
		  "there is a frame past the last\n");
	check_ranges(trace, stack->nr);
	ut_log_end(&tracer->log, at, &record);
}

static void deliver(struct unwind_work *work, struct unwind_stacktrace *stack, u64 cookie)
{
	struct ut_tracer *tracer = container_of(work, struct ut_tracer, work);
	const u32 flags = tracer->config.flags;

	WARN_ONCE(!in_task() || !preemptible() || rcu_preempt_depth() || pagefault_disabled(),
		  "a callback cannot sleep\n");
	atomic64_inc(&tracer->entered);

	if (flags & UT_CALLBACK_WAITS)
		wait_for_completion_killable(&tracer->gate);
	if (flags & UT_CALLBACK_SLEEPS)
		schedule_timeout_uninterruptible(1);
	log_stack(tracer, stack, cookie);
	if (flags & UT_CALLBACK_REQUESTS)
		ut_request(ut_tracer_of(tracer->chain) ?: tracer, UT_TAG_CALLBACK, NULL);

	atomic64_inc(&tracer->delivered);
	WARN_ONCE(READ_ONCE(tracer->cancelled), "a callback ran after its cancel returned\n");
}

int ut_register(struct ut_tracer *tracer, const struct ut_register *wanted)
{
	struct file *chain __free(fput) = NULL;
	struct ut_register *config = &tracer->config;
	int err;

	if (wanted->frame_size > UT_MAX_FRAME_SIZE || wanted->opts.size > sizeof(wanted->opts))
		return -ERANGE;
	if (wanted->chain_fd) {
		chain = fget(wanted->chain_fd);
		if (!ut_tracer_of(chain))
			return -EBADF;
	}

	guard(mutex)(&tracer->lock);
	if (tracer->ready)
		return -EALREADY;

	*config = *wanted;
	config->opts.size = wanted->opts.size ?: sizeof(struct ustack_opts);
	config->frame_size = wanted->frame_size ?: sizeof(struct ustack_frame);
	err = ut_log_init(&tracer->log, (wanted->log_kb ?: 256) * 1024UL);
	if (err)
		return err;

	/* Registering must not count on zeroes. */
	memset(&tracer->work, UT_POISON, sizeof(tracer->work));
	if (config->flags & UT_PLAIN)
		err = unwind_deferred_init(&tracer->work, deliver);
	else
		err = ustack_init(&tracer->work, deliver, ut_opts(tracer));
	if (!err && config->flags & UT_AT_ONCE) {
		err = ustack_atomic_get();
		if (err)
			unwind_deferred_cancel(&tracer->work);
	}
	if (err) {
		ut_log_free(&tracer->log);
		return err;
	}

	tracer->chain = no_free_ptr(chain);
	/* Pairs with the acquire in ut_tracer_of(). */
	smp_store_release(&tracer->ready, true);
	return 0;
}

void ut_cancel(struct ut_tracer *tracer)
{
	guard(mutex)(&tracer->lock);
	if (tracer->cancelled)
		return;
	unwind_deferred_cancel(&tracer->work);
	WRITE_ONCE(tracer->cancelled, true);
}
