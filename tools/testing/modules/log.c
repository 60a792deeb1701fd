// SPDX-License-Identifier: GPL-2.0
/*
 * The log. Bytes outside [tail, head) are zero, and a record's size is written
 * last, so a size of zero is a record that is not ready.
 */
#include <linux/log2.h>
#include <linux/sched.h>
#include <linux/uaccess.h>
#include <linux/vmalloc.h>

#include "internal.h"

int ut_log_init(struct ut_log *log, size_t size)
{
	mutex_init(&log->reader);
	log->size = roundup_pow_of_two(size);
	log->bytes = vzalloc(log->size);
	return log->bytes ? 0 : -ENOMEM;
}

void ut_log_free(struct ut_log *log)
{
	vfree(log->bytes);
	log->bytes = NULL;
}

static void *place(struct ut_log *log, unsigned long at)
{
	return log->bytes + (at & (log->size - 1));
}

/* How many of @size bytes lie before the ring wraps. */
static size_t unbroken(struct ut_log *log, unsigned long at, size_t size)
{
	return min(size, log->size - (at & (log->size - 1)));
}

/* Claim room for @record and @extra bytes. Return its position, or -ENOSPC. */
long ut_log_begin(struct ut_log *log, struct ut_record *record, size_t extra)
{
	long at = atomic_long_read(&log->head);

	record->size = ALIGN(sizeof(*record) + extra, 8);
	record->tid = current->pid;
	record->cpu = raw_smp_processor_id();
	do {
		/* Pairs with the release in ut_log_read(). */
		if (at + record->size > smp_load_acquire(&log->tail) + log->size) {
			atomic64_inc(&log->dropped);
			return -ENOSPC;
		}
	} while (!atomic_long_try_cmpxchg(&log->head, &at, at + record->size));
	return at;
}

void ut_log_write(struct ut_log *log, unsigned long at, const void *from, size_t size)
{
	size_t first = unbroken(log, at, size);

	memcpy(place(log, at), from, first);
	if (first < size)
		memcpy(log->bytes, from + first, size - first);
}

void ut_log_end(struct ut_log *log, unsigned long at, const struct ut_record *record)
{
	const size_t skip = sizeof(record->size);

	ut_log_write(log, at + skip, (void *)record + skip, sizeof(*record) - skip);
	/* Pairs with the acquire in ut_log_read(). */
	smp_store_release((u32 *)place(log, at), record->size);
}

void ut_log_add(struct ut_log *log, struct ut_record *record, const void *frames, size_t size)
{
	long at = ut_log_begin(log, record, size);

	if (at < 0)
		return;
	if (size)
		ut_log_write(log, at + sizeof(*record), frames, size);
	ut_log_end(log, at, record);
}

ssize_t ut_log_read(struct ut_log *log, char __user *to, size_t room)
{
	size_t total = 0, first;
	u32 size = 0;

	guard(mutex)(&log->reader);
	while (total < log->size) {
		/* Pairs with the release in ut_log_end(). */
		size = smp_load_acquire((u32 *)place(log, log->tail + total));
		if (!size || size > room - total)
			break;
		total += size;
	}
	if (!total)
		return size ? -EMSGSIZE : 0;

	first = unbroken(log, log->tail, total);
	if (copy_to_user(to, place(log, log->tail), first) ||
	    copy_to_user(to + first, log->bytes, total - first))
		return -EFAULT;

	memset(place(log, log->tail), 0, first);
	memset(log->bytes, 0, total - first);
	/* Pairs with the acquire in ut_log_begin(). */
	smp_store_release(&log->tail, log->tail + total);
	return total;
}
