// SPDX-License-Identifier: GPL-2.0
/*
 * stopper [--kernel] COUNT COMMAND...
 *
 * Stops a command's threads at random, and compares ustack's walk with
 * libunwind's, until COUNT have been compared. Runs it as often as that takes.
 *
 * In code without a table libunwind guesses. A stop at which the two differ
 * after such a guess is no comparison, but ustack's stack must still be whole.
 * Nor is one at which the stack is gone: see stack_is_destroyed().
 *
 * With --kernel, the kernel's own walk is judged too, where the two agree.
 */
#define _GNU_SOURCE
#include <err.h>
#include <libunwind-ptrace.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "kernel_walk.h"
#include "processor.h"
#include "walk.h"

#define MAX_TASKS	64
#define MAX_REPORTS	10
#define PAGE		4096UL

struct task {
	pid_t tid;
	int memory;
	bool interrupted;
	unw_addr_space_t space;
	void *context;
	struct kernel_walk kernel;
};

static struct task tasks[MAX_TASKS];
static unsigned int nr_tasks, compared, frames, wrong, peer_guessed, destroyed;
static unsigned int by_kernel[NR_KERNEL_VERDICTS];
static bool judges_kernel;

/* The last page read: a system call for each word would be slow. */
static struct {
	int memory;
	unsigned long address;
	char bytes[PAGE + sizeof(unw_word_t)];
} window;

static int read_word(unw_addr_space_t space, unw_word_t address, unw_word_t *value,
		     int write, void *context)
{
	unsigned long page = address & ~(PAGE - 1);

	if (write)
		return 0;
	if (!page || window.address != page) {
		window.address = 0;
		if (pread(window.memory, window.bytes, sizeof(window.bytes), page) < (long)PAGE)
			return -UNW_EINVAL;
		window.address = page;
	}
	memcpy(value, window.bytes + address - page, sizeof(*value));
	return 0;
}

/* Forgets all about the task's address space, as its execve or exit requires. */
static void forget(struct task *task)
{
	if (task->space) {
		_UPT_destroy(task->context);
		unw_destroy_addr_space(task->space);
		close(task->memory);
	}
	task->space = NULL;
}

#ifdef __aarch64__
/* libunwind's own accessors leave return addresses signed. */
static unw_word_t signature_mask(unw_addr_space_t space, void *context)
{
	register unw_word_t stripped asm("x30") = ~0UL >> 9;

	/* xpaclri */
	asm("hint #7" : "+r"(stripped));
	return ~0UL >> 9 & ~stripped;
}

static int read_register(unw_addr_space_t space, unw_regnum_t number, unw_word_t *value,
			 int write, void *context)
{
	return write ? 0 : _UPT_access_reg(space, number, value, 0, context);
}

/*
 * libunwind takes a null frame pointer for the end, and drops the address that it has
 * just found. It still knows where it found it. Entry code has one, and so may Rust.
 */
static bool step(const struct task *task, unw_cursor_t *cursor)
{
	unw_word_t before, fp, link = 0;
	unw_save_loc_t place;

	unw_get_reg(cursor, UNW_REG_IP, &before);
	if (unw_step(cursor) > 0)
		return true;
	if (unw_get_reg(cursor, UNW_AARCH64_X29, &fp) || fp ||
	    unw_get_save_loc(cursor, UNW_AARCH64_X30, &place))
		return false;
	if (place.type == UNW_SLT_MEMORY)
		read_word(task->space, place.u.addr, &link, 0, task->context);
	else if (place.type == UNW_SLT_REG)
		read_register(task->space, place.u.regnum, &link, 0, task->context);
	link &= ~signature_mask(task->space, task->context);
	return link && link != before && !unw_set_reg(cursor, UNW_REG_IP, link);
}
#else
static bool step(const struct task *task, unw_cursor_t *cursor)
{
	return unw_step(cursor) > 0;
}
#endif

static void prepare(struct task *task)
{
	unw_accessors_t accessors = _UPT_accessors;

	accessors.access_mem = read_word;
#ifdef __aarch64__
	accessors.ptrauth_insn_mask = signature_mask;
	accessors.access_reg = read_register;
#endif
	task->space = unw_create_addr_space(&accessors, 0);
	unw_set_caching_policy(task->space, UNW_CACHE_GLOBAL);
	task->context = _UPT_create(task->tid);
	task->memory = open_memory(task->tid);
}

static void ask_libunwind(const struct task *task, struct stack *stack)
{
	unw_cursor_t cursor;

	window.memory = task->memory;
	window.address = 0;
	stack->nr = 0;
	if (unw_init_remote(&cursor, task->space, task->context))
		return;
	do {
		unw_get_reg(&cursor, UNW_REG_IP, &stack->addresses[stack->nr++]);
	} while (stack->nr < MAX_FRAMES && step(task, &cursor));
}

static bool has_table(const struct task *task, unsigned long address)
{
	unw_proc_info_t info;

	return !_UPT_find_proc_info(task->space, address, &info, 0, task->context);
}

/* Whether libunwind has no table for the last frame on which the two agree. */
static bool libunwind_guessed(const struct task *task, const struct walk *walk,
			      const struct stack *expected)
{
	unsigned int same = agreeing_frames(walk, expected);

	return same && !has_table(task, expected->addresses[same - 1] - (same > 1));
}

/*
 * At the end of a throw libgcc overwrites its saved registers, and some of
 * OpenSSL's rows are wrong. libunwind then stops, or goes on to what is not
 * code. ustack must have come as far, and said that the stack is cut.
 */
static bool stack_is_destroyed(const struct task *task, const struct walk *walk,
			       const struct stack *expected)
{
	return walk->end != USTACK_END_OUTERMOST && walk->nr &&
	       agreeing_frames(walk, expected) == walk->nr &&
	       (walk->nr == expected->nr || !has_table(task, expected->addresses[walk->nr] - 1));
}

/*
 * On arm64 the tables then lead on through the catching function, with another's
 * stack pointer. Both unwinders go astray, and can meet a null return address.
 */
static bool is_astray_in_throw(const struct task *task, const struct walk *walk,
			       const struct stack *expected)
{
#ifdef __aarch64__
	const unsigned int same = agreeing_frames(walk, expected);

	for (unsigned int i = same > 3 ? same - 3 : 0; i + 1 < same; i++) {
		unw_word_t offset;
		char name[32] = "";

		_UPT_get_proc_name(task->space, expected->addresses[i], name, sizeof(name), &offset,
				   task->context);
		if (!strncmp(name, "_Unwind_R", strlen("_Unwind_R")))
			return true;
	}
#endif
	return false;
}

static void compare(struct task *task)
{
	static struct stack expected;
	static struct walk walk;

	if (!task->space)
		prepare(task);
	walk_task(&walk, task->tid, task->memory);
	ask_libunwind(task, &expected);

	/* Another thread ended the process under us. */
	if (ptrace(PTRACE_GETSIGINFO, task->tid, 0, &(siginfo_t){}))
		return;

	if (!walk_is(&walk, &expected)) {
		if (walk.end == USTACK_END_OUTERMOST && libunwind_guessed(task, &walk, &expected)) {
			if (peer_guessed++ < MAX_REPORTS)
				print_both(task->tid, &walk, &expected);
			return;
		}
		if (stack_is_destroyed(task, &walk, &expected) ||
		    is_astray_in_throw(task, &walk, &expected)) {
			destroyed++;
			return;
		}
		if (wrong++ < MAX_REPORTS)
			print_both(task->tid, &walk, &expected);
	} else if (judges_kernel) {
		by_kernel[judge_kernel_walk(&task->kernel, &expected)]++;
	}
	compared++;
	frames += expected.nr;
}

static struct task *find_task(pid_t tid)
{
	for (unsigned int i = 0; i < nr_tasks; i++)
		if (tasks[i].tid == tid)
			return &tasks[i];
	if (nr_tasks == MAX_TASKS)
		errx(2, "too many tasks");
	tasks[nr_tasks] = (struct task){ .tid = tid };
	if (judges_kernel)
		open_kernel_walk(&tasks[nr_tasks].kernel, tid);
	return &tasks[nr_tasks++];
}

/*
 * glibc has no table for the instruction after clone3, and each new thread and its
 * parent wait there for this program. A stop there is not one at random.
 */
static bool is_in_clone(const struct task *task)
{
#ifdef __aarch64__
	/* There a stopped task has forgotten its system call, and the table is the parent's. */
	struct user_regs_struct regs = {};

	transfer_registers(PTRACE_GETREGSET, task->tid, &regs);
	return regs.regs[8] == SYS_clone3 && (unsigned int)peek(task->tid, regs.pc - 4) == SVC;
#else
	char path[64];
	long number;
	FILE *file;

	snprintf(path, sizeof(path), "/proc/%d/syscall", task->tid);
	file = fopen(path, "re");
	if (!file)
		return false;
	if (fscanf(file, "%ld", &number) != 1)
		number = -1;
	fclose(file);
	return number == SYS_clone3;
#endif
}

static void on_event(struct task *task, int status)
{
	long event = status >> 16;

	if (!WIFSTOPPED(status)) {
		if (status)
			errx(2, "the command ended with status %#x", status);
		forget(task);
		close_kernel_walk(&task->kernel);
		*task = tasks[--nr_tasks];
		return;
	}
	if (event == PTRACE_EVENT_EXEC)
		forget(task);
	if (event == PTRACE_EVENT_STOP && task->interrupted && !is_in_clone(task))
		compare(task);
	task->interrupted = false;
	ptrace(PTRACE_CONT, task->tid, 0, event ? 0 : WSTOPSIG(status));
}

static bool is_running(const struct task *task)
{
	char text[128] = {};
	FILE *file;

	snprintf(text, sizeof(text), "/proc/%d/stat", task->tid);
	file = fopen(text, "re");
	if (!file)
		return false;
	fgets(text, sizeof(text), file);
	fclose(file);
	return strstr(text, ") R ");
}

/* Sleeping threads repeat themselves, so most stops go to running ones. */
static void interrupt_one(void)
{
	struct task *task = &tasks[rand() % nr_tasks];

	if (!task->interrupted && (rand() % 32 == 0 || is_running(task)))
		task->interrupted = !ptrace(PTRACE_INTERRUPT, task->tid, 0, 0);
}

int main(int argc, char **argv)
{
	int status;
	pid_t tid;

	judges_kernel = argc > 1 && !strcmp(argv[1], "--kernel");
	argc -= judges_kernel;
	argv += judges_kernel;
	if (argc < 3)
		errx(2, "usage: stopper [--kernel] COUNT COMMAND...");
	while (compared < atoi(argv[1])) {
		if (!nr_tasks)
			ptrace(PTRACE_CONT, find_task(start_traced(argv + 2))->tid, 0, 0);
		usleep(rand() % 8000 / nr_tasks);
		interrupt_one();
		while (compared < atoi(argv[1]) &&
		       (tid = waitpid(-1, &status, __WALL | WNOHANG)) > 0)
			on_event(find_task(tid), status);
	}
	if (judges_kernel)
		printf("kernel_right=%u kernel_skipped=%u kernel_wrong=%u kernel_unknown=%u ",
		       by_kernel[KERNEL_RIGHT], by_kernel[KERNEL_SKIPPED], by_kernel[KERNEL_WRONG],
		       by_kernel[KERNEL_UNKNOWN]);
	printf("compared=%u frames=%u wrong=%u peer_guessed=%u destroyed=%u\n",
	       compared, frames, wrong, peer_guessed, destroyed);
	return 0;
}
