// SPDX-License-Identifier: GPL-2.0
/* What a tracer with UT_AT_ONCE does in place of a request. */
#include <linux/percpu.h>
#include <linux/uaccess.h>

#include "internal.h"

/* One more than ustack has, so that its limit is the one that shows. */
#define LEVELS	4

struct room {
	struct ustack_frame	frames[UT_AT_ONCE_DEPTH];
	u64			shadow[UT_AT_ONCE_DEPTH];
};

static struct room *rooms;
static DEFINE_PER_CPU(unsigned int, level);

/* A child of vfork() has its parent's thread-local memory, and another stack. */
static u32 copy_shadow(struct ut_tracer *tracer, u64 *to)
{
	unsigned long from = THREAD_POINTER() + tracer->config.shadow;
	struct task_struct *parent = rcu_dereference_sched(current->real_parent);
	u32 nr;

	if (!tracer->config.shadow || current->mm == READ_ONCE(parent->mm) ||
	    copy_from_user_nofault(&nr, (void __user *)from, sizeof(nr)) || nr > UT_AT_ONCE_DEPTH ||
	    copy_from_user_nofault(to, (void __user *)from + sizeof(*to), nr * sizeof(*to)))
		return 0;
	return nr;
}

static int walk_in(struct ut_tracer *tracer, struct room *room)
{
	struct ut_record record = { .type = UT_RECORD_WALK };
	enum ustack_end end;
	size_t size;
	long at;

	record.result = ustack_walk_atomic(NULL, ut_opts(tracer), room->frames,
					   sizeof(*room->frames), UT_AT_ONCE_DEPTH, &end);
	if (record.result < 0)
		return record.result;

	record.end = end;
	record.nr = record.result;
	record.cookie = copy_shadow(tracer, room->shadow);
	size = record.nr * sizeof(*room->frames);
	at = ut_log_begin(&tracer->log, &record, size + record.cookie * sizeof(u64));
	if (at >= 0) {
		ut_log_write(&tracer->log, at + sizeof(record), room->frames, size);
		ut_log_write(&tracer->log, at + sizeof(record) + size, room->shadow,
			     record.cookie * sizeof(u64));
		ut_log_end(&tracer->log, at, &record);
	}
	return 0;
}

int ut_walk_at_once(struct ut_tracer *tracer)
{
	unsigned int own;
	int result = -EBUSY;

	guard(preempt_notrace)();
	own = this_cpu_inc_return(level) - 1;
	if (own < LEVELS)
		result = walk_in(tracer, &rooms[smp_processor_id() * LEVELS + own]);
	this_cpu_dec(level);
	return result;
}

int ut_at_once_init(void)
{
	rooms = kvcalloc(nr_cpu_ids * LEVELS, sizeof(*rooms), GFP_KERNEL);
	return rooms ? 0 : -ENOMEM;
}

void ut_at_once_exit(void)
{
	kvfree(rooms);
}
