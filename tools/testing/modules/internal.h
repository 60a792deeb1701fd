/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _USTACK_TEST_INTERNAL_H
#define _USTACK_TEST_INTERNAL_H

#include <linux/completion.h>
#include <linux/fs.h>
#include <linux/mutex.h>

#include "ustack_test.h"

#ifdef CONFIG_ARM64
#define FIRST_ARGUMENT(saved)	((saved)->regs[0])
#define THREAD_POINTER()	read_sysreg(tpidr_el0)
#else
#define FIRST_ARGUMENT(saved)	((saved)->di)
#define THREAD_POINTER()	(current->thread.fsbase)
#endif

/* Records in a ring. Writers, which may be NMIs, never wait. */
struct ut_log {
	u8		*bytes;
	size_t		size;
	atomic_long_t	head;
	unsigned long	tail;
	struct mutex	reader;		/* one at a time */
	atomic64_t	dropped;
};

int ut_log_init(struct ut_log *log, size_t size);
void ut_log_free(struct ut_log *log);
long ut_log_begin(struct ut_log *log, struct ut_record *record, size_t extra);
void ut_log_write(struct ut_log *log, unsigned long at, const void *from, size_t size);
void ut_log_end(struct ut_log *log, unsigned long at, const struct ut_record *record);
void ut_log_add(struct ut_log *log, struct ut_record *record, const void *frames, size_t size);
ssize_t ut_log_read(struct ut_log *log, char __user *to, size_t room);

struct ut_tracer {
	struct unwind_work	work;
	struct ut_register	config;
	struct ut_log		log;
	struct completion	gate;
	struct file		*chain;
	struct mutex		lock;		/* for registering, cancelling and triggers */
	struct list_head	triggers;
	bool			ready;		/* it registered once */
	bool			cancelled;	/* unwind_deferred_cancel() returned */
	atomic64_t		queued, repeated, refused, in_nmi, in_irq, entered, delivered;
};

extern const struct file_operations ut_fops;

struct ut_tracer *ut_tracer_of(struct file *file);
const struct ustack_opts *ut_opts(struct ut_tracer *tracer);
int ut_register(struct ut_tracer *tracer, const struct ut_register *config);
void ut_cancel(struct ut_tracer *tracer);
int ut_request(struct ut_tracer *tracer, u32 tag, u64 *cookie);

int ut_walk_at_once(struct ut_tracer *tracer);
int ut_at_once_init(void);
void ut_at_once_exit(void);

/* Requests with @left bytes of the current stack left, and tells how many stayed @untouched. */
int ut_request_on_low_stack(struct ut_tracer *tracer, u32 left, u64 *untouched);

int ut_arm(struct ut_tracer *tracer, const struct ut_arm *arm);
void ut_disarm(struct ut_tracer *tracer);

int ut_run(struct ut_tracer *tracer, const struct ut_run *run);
int ut_walk_other(struct ut_tracer *tracer, struct ut_other *other);

int ut_mmap(struct file *file, struct vm_area_struct *vma);

/* Something to call in an NMI. */
struct ut_nmi {
	void	(*func)(struct ut_nmi *nmi);
};

int ut_nmi_init(void);
void ut_nmi_exit(void);
bool ut_nmi_send(unsigned int cpu, struct ut_nmi *nmi);
void ut_nmi_wait(unsigned int cpu, struct ut_nmi *nmi);

#endif /* _USTACK_TEST_INTERNAL_H */
