/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The border between ustack's Rust and what the kernel offers to C alone:
 * macros, inline functions and per-CPU data. bindgen reads this file.
 */
#ifndef _USTACK_GLUE_H
#define _USTACK_GLUE_H

#include <linux/fs.h>
#include <linux/mm_types.h>
#include <linux/seq_file.h>
#include <linux/ustack.h>

#include "compat/compat.h"

/* services.c */

#define USTACK_COUNTERS		64
#define USTACK_COUNTER_WALKS	7
#define USTACK_COUNTER_FIRST_FRAMES 8
#define USTACK_COUNTER_CACHE_HITS 23
#define USTACK_COUNTER_PAGES_READ 25
#define USTACK_DEPTH_LIMIT	65536

extern unsigned int ustack_max_depth;
extern unsigned int ustack_cache_limit_kb;
extern unsigned int ustack_background_ms;

/* Gives the parameters that were not set their defaults. */
void ustack_glue_default_parameters(void);
bool ustack_glue_cpu_online(u32 cpu);
void ustack_glue_count(unsigned int counter, u64 amount);
/* All that a walk adds to, in one call. @method and @end are counters. */
void ustack_glue_count_walk(u64 hits, unsigned int method, u64 frames, unsigned int end);
u64 ustack_glue_count_sum(unsigned int counter);
/* The next three need preemption off. */
u32 ustack_glue_next_cookie_count(void);
/* Unlike the kernel crate's, it cannot be traced, so a function tracer may request. */
u32 ustack_glue_cpu(void);
void ustack_glue_interrupt_self(void);
void ustack_glue_start_cookie_counts(void);
void *ustack_glue_swap_workspace(void *workspace);
/* Gives the workspace to an online CPU that has none, if there is one. */
bool ustack_glue_stock_workspace(void *workspace);
void *ustack_glue_drain_workspace(void);
/* Zeroed memory, in any context with preemption off. */
void *ustack_glue_alloc_nolock(size_t size);
/* For a kmalloc() object that starts with a struct rcu_head. */
void ustack_glue_free_rcu(void *object);
void ustack_glue_call_rcu(struct callback_head *head, rcu_callback_t func);
/* Takes exactly @size, if that is a power of two or whole pages. */
void *ustack_glue_alloc_zeroed(size_t size, bool may_sleep);
void ustack_glue_free_anywhere(const void *memory);
bool ustack_glue_module_get(void);
void ustack_glue_module_put(void);
void ustack_glue_wait_for_tasks(void);
/* Has ustack_rust_upkeep() called soon. Any context. */
void ustack_glue_schedule_upkeep(void);
/* Has ustack_rust_background() called soon, and again when that says. Any context. */
void ustack_glue_wake_background(void);
void ustack_glue_stop_work(void);

/* hooks.c */

int ustack_glue_hooks_register(void);
void ustack_glue_hooks_unregister(void);

/* task.c */

enum ustack_context {
	USTACK_CONTEXT_TASK,
	USTACK_CONTEXT_INTERRUPT,
	USTACK_CONTEXT_NMI,
};

/* Where in a task's kernel stack its user registers are. */
extern size_t ustack_user_regs_offset;

void ustack_glue_find_user_regs(void);
enum ustack_context ustack_glue_context(void);
void ustack_glue_preempt_disable(void);
void ustack_glue_preempt_enable(void);
bool ustack_glue_killed(void);
/* True, with the task's pi_lock held, if it is asleep and must stay so. */
bool ustack_glue_hold_asleep(struct task_struct *task);
void ustack_glue_release_asleep(struct task_struct *task);
bool ustack_glue_task_work_cancel(struct task_struct *task, struct callback_head *work);
/* The rest need CONFIG_UPROBES. Two need a task that is current or held asleep, and may return 0. */
unsigned long ustack_glue_hijacked_return(struct task_struct *task, unsigned long slot);
unsigned long ustack_glue_stepped_address(struct task_struct *task, unsigned long ip);
/* Whether the kernel may be moving the current task's registers for a uprobe. */
bool ustack_glue_may_be_in_uprobe(void);

/* interrupt.c */

/*
 * Calls @job in interrupts of @task, with enough stack for an atomic walk, until it
 * succeeds or a tick has passed. Sleeps.
 */
void ustack_glue_interrupt_task(struct task_struct *task, bool (*job)(void *data), void *data);

/* mm.c */

/**
 * struct ustack_space - an address space at one moment
 * @id: is never used again for another address space
 * @sequence: moves with every change of the mappings, and is odd during one
 * @probed: whether uprobes may have changed it
 * @jiffies: the time
 */
struct ustack_space {
	u64		id;
	u32		sequence;
	u32		probed;
	unsigned long	jiffies;
};

void ustack_glue_space(struct mm_struct *mm, struct ustack_space *space);

struct ustack_span {
	unsigned long	start;
	unsigned long	end;
};

/* The anonymous memory around an address, or nothing. Does not sleep. */
struct ustack_span ustack_glue_plain_span(struct mm_struct *mm, unsigned long address);
/* The part of a mapping that a stack at @address can use. */
struct ustack_span ustack_glue_span_of(struct vm_area_struct *vma, unsigned long address);
/* Returns the mapping at @address with mmap_lock held, or else -EAGAIN or -EFAULT. */
struct vm_area_struct *ustack_glue_lock_area(struct mm_struct *mm, unsigned long address,
					     bool may_wait);
bool ustack_glue_has_fault_server(struct vm_area_struct *vma);
/* Takes a read fault, and drops mmap_lock. Fails with -ENOMEM or -EFAULT. */
int ustack_glue_fault(struct vm_area_struct *vma, unsigned long address, bool is_retry);
void ustack_glue_faults_off(void);
void ustack_glue_faults_on(void);
/* A page that is mapped in, or NULL. Each page comes as its kernel address, with a reference. */
const void *ustack_glue_present_page(struct vm_area_struct *vma, unsigned long address,
				     bool may_sleep);
/* A page of the current task that is mapped in, or NULL. Takes no lock. */
const void *ustack_glue_mapped_page(unsigned long address);
void ustack_glue_put_page(const void *page);
/* Copies from a held page. Returns how many bytes were left because the memory has failed. */
size_t ustack_glue_copy(void *to, const void *from, size_t len);
/* The cgroup of @mm, or with NULL, the one that the current task is charging. */
struct mem_cgroup *ustack_glue_get_cgroup(struct mm_struct *mm);
void ustack_glue_put_cgroup(struct mem_cgroup *cgroup);
/* Charges the current task's pages to @cgroup from now on, and returns the one before. */
struct mem_cgroup *ustack_glue_charge_to(struct mem_cgroup *cgroup);

/* lockless.c: for any context */

/* Copies an executable mapping and pins its file. Fails with -EFAULT, or -EAGAIN in a change. */
int ustack_glue_lockless_area(struct mm_struct *mm, unsigned long address,
			      struct vm_area_struct *copy);
void ustack_glue_unpin(struct file *file);
/* The next mapping that may be a file's code, or the 64th if that is earlier, or nothing. */
struct ustack_span ustack_glue_next_code(struct mm_struct *mm, unsigned long from);
bool ustack_glue_may_be_code(struct mm_struct *mm, unsigned long address);
/* The mapping around an address, if it can be read and is no device's. */
struct ustack_span ustack_glue_lockless_span(struct mm_struct *mm, unsigned long address);
/* Fails too, even for no bytes, while the CPU is not in the current task's address space. */
bool ustack_glue_copy_nofault(void *to, unsigned long from, size_t len);
/* For unloading. Sleeps. */
void ustack_glue_finish_pins(void);

/* file.c */

#define USTACK_HANDLE_WORDS	17

/* Puts the file's handle in at most %USTACK_HANDLE_WORDS. Returns their number, or an error. */
int ustack_glue_file_handle(struct file *file, u64 *words);
/* The inode that names the contents of a file on erofs, or NULL. */
struct inode *ustack_glue_opened_inode(struct file *file);
bool ustack_glue_is_shmem(struct file *file);
bool ustack_glue_has_storage_manager(struct file *file);
const void *ustack_glue_shmem_page(struct file *file, unsigned long index);
/* Fails with -EAGAIN while the page is being read, -EIO if that has failed, or -ENOENT. */
const void *ustack_glue_cached_page(struct file *file, unsigned long index, bool may_sleep,
				    bool may_wait);
/* Starts to read the aligned run of @pages around @index, and tells how many were missing. */
unsigned long ustack_glue_read_ahead(struct file *file, unsigned long index, unsigned long pages);
/* Unlike readahead, this reads the page for certain or says why not. It cannot be killed. */
int ustack_glue_read_page(struct file *file, unsigned long index);
/* The address space that a readable /proc/PID/mem gives access to, or NULL. */
struct mm_struct *ustack_glue_proc_mem(struct file *file);

/* arch/ */

/* What the interrupt or NMI that the caller runs in has interrupted. */
enum ustack_interrupted {
	USTACK_INTERRUPTED_NO_KERNEL_CODE,	/* user code, or the caller is in neither */
	USTACK_INTERRUPTED_KERNEL,		/* perhaps by preempting it */
	USTACK_INTERRUPTED_NO_WALK,		/* entry code */
};

/*
 * The kernel stack that an atomic walk needs, from the deepest chain of calls in
 * the object code. callchain/stack_room.c measures what walks take.
 */
enum {
	USTACK_STACK_SCALE	= IS_ENABLED(CONFIG_KASAN) ? 2 : 1,
	/* Below ustack_walk_atomic(). */
	USTACK_WALK_STACK	= 3072 * USTACK_STACK_SCALE,
	/* For what can land on top of a walk: an interrupt, and a tracer inside that. */
	USTACK_STACK_MARGIN	= 4096 * USTACK_STACK_SCALE,
};

void ustack_glue_arch_init(void);
int ustack_glue_watch_nmis(void);
void ustack_glue_unwatch_nmis(void);
/* Needs preemption off, and NMIs to be watched. */
enum ustack_interrupted ustack_glue_interrupted(void);
/*
 * How much of the current kernel stack the caller may use, which leaves a margin.
 * Not positive on a stack whose bounds are unknown. Needs preemption off.
 */
long ustack_glue_spare_stack(void);
/* Whether the current task is in a system call, whatever its registers say. */
bool ustack_glue_entered_by_syscall(void);
/* Whether the current task may have entered the kernel for a uprobe. Not so for an interrupt. */
bool ustack_glue_may_have_entered_by_probe(void);
/* Whether a function for which a walk has @seen that stack pointer can have had @entry_sp. */
bool ustack_glue_may_be_entry_sp(unsigned long entry_sp, unsigned long seen);
/* The kernel's own copy of the vDSO that @vma maps. */
const u8 *ustack_glue_vdso(struct vm_area_struct *vma, size_t *size);

#ifdef CONFIG_ARM64
/* The word at @base + @offset, or @failure. Page faults are off. */
u64 ustack_glue_load(const u8 *base, u64 offset, u64 last, u64 failure);
/* The bits of a user's return address that hold its signature. */
extern u64 ustack_signature_mask;
/* The length of @task's SVE vectors in bytes, or 0 if that is not known. */
u32 ustack_glue_vector_len(struct task_struct *task);
#endif

#ifndef CONFIG_UNWIND_USER
void ustack_glue_note_signal(void);
/* The current task's state, for ustack_glue_has_run_since(). */
u64 ustack_glue_snapshot(void);
/* May miss that the task has been to user space, but is true a few times in one entry at most. */
bool ustack_glue_has_run_since(u64 snapshot);
#endif

/* What Rust provides, beside the functions of <linux/ustack.h>. */

int ustack_rust_request(struct unwind_work *work, u64 *cookie, struct task_struct *task);
void ustack_rust_before_exec(struct task_struct *task);
void ustack_rust_exec(struct task_struct *task);
void ustack_rust_exit(struct task_struct *task);
void ustack_rust_signal(struct task_struct *task);
int ustack_rust_walk_atomic(const struct ustack_start *from, const struct ustack_opts *opts,
			    void *frames, size_t frame_size, unsigned int max_frames,
			    enum ustack_end *end, struct task_struct *task);
int ustack_rust_refuse_for_stack(void);
/* Returns the microseconds until the next call, or -1. */
int ustack_rust_background(void);
void ustack_rust_upkeep(struct work_struct *work);
unsigned long ustack_rust_cache_count(struct shrinker *shrinker, struct shrink_control *control);
unsigned long ustack_rust_cache_scan(struct shrinker *shrinker, struct shrink_control *control);
int ustack_rust_stats_show(struct seq_file *file, void *data);
long ustack_rust_ioctl(struct file *file, unsigned int cmd, unsigned long arg);

#endif /* _USTACK_GLUE_H */
