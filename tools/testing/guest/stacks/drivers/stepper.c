// SPDX-License-Identifier: GPL-2.0
/*
 * stepper [--loader] COMMAND...
 *
 * Single-steps a program, its threads and its children from its entry point, or
 * from the loader's. A shadow stack follows the calls, returns and signals that
 * really happen, and at every instruction ustack's walk is compared with it.
 */
#define _GNU_SOURCE
#include <elf.h>
#include <err.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <unistd.h>

#include "processor.h"
#include "walk.h"

#define MAX_TASKS	16
#define MAX_REPORTS	12

struct task {
	pid_t tid;
	int memory;
	/* What the step in progress does, and the registers before it. */
	enum instruction doing;
	struct user_regs_struct regs;
	/* Outermost first. */
	struct stack callers;
};

static struct task tasks[MAX_TASKS];
static unsigned int nr_tasks, steps, wrong, wrong_and_trusted, wrong_and_outermost, by_sframe;

static void push(struct task *task, unsigned long address)
{
	if (task->callers.nr == MAX_FRAMES - 1)
		errx(2, "the shadow stack is full");
	task->callers.addresses[task->callers.nr++] = address;
}

/* Brings the shadow stack up to date with the step that has just ended. */
static void follow(struct task *task)
{
	unsigned long before = task->regs.IP, sp = task->regs.SP;

	transfer_registers(PTRACE_GETREGSET, task->tid, &task->regs);
	/* arm64 reports the step of a system call twice. */
	if (task->regs.IP == before && task->regs.SP == sp)
		return;
	if (task->doing == DELIVERY)
		push(task, before);
	if (task->doing == DELIVERY || task->doing == CALL)
		push(task, new_return_address(task->tid, &task->regs));
	if ((task->doing == RETURN || task->doing == SIGRETURN) &&
	    (!task->callers.nr || task->callers.addresses[--task->callers.nr] != task->regs.IP))
		errx(2, "the return at %#lx left the shadow stack", before);
	task->doing = decode(task->tid, &task->regs);
}

static void compare(const struct task *task)
{
	static unsigned long reported[MAX_REPORTS];
	static struct stack expected;
	static struct walk walk;
	unsigned int same, i;

	expected.nr = 0;
	expected.addresses[expected.nr++] = task->regs.IP;
	for (i = task->callers.nr; i--;)
		expected.addresses[expected.nr++] = task->callers.addresses[i];

	walk_task(&walk, task->tid, task->memory);
	steps++;
	by_sframe += walk.nr > 1 && walk.frames[1].method == USTACK_METHOD_SFRAME;
	if (walk_is(&walk, &expected))
		return;

	wrong++;
	same = agreeing_frames(&walk, &expected);
	for (i = same; i < walk.nr && !(walk.frames[i].flags & USTACK_FRAME_TRUSTED); i++)
		;
	wrong_and_trusted += i < walk.nr;
	if (walk.end == USTACK_END_OUTERMOST && wrong_and_outermost++ < MAX_REPORTS) {
		print_both(task->tid, &walk, &expected);
		return;
	}

	/* One report for each place from which the walk goes astray. */
	for (i = 0; i < MAX_REPORTS && reported[i] != expected.addresses[same - !!same]; i++) {
		if (!reported[i]) {
			reported[i] = expected.addresses[same - !!same];
			print_both(task->tid, &walk, &expected);
			break;
		}
	}
}

static struct task *find_task(pid_t tid)
{
	for (unsigned int i = 0; i < nr_tasks; i++)
		if (tasks[i].tid == tid)
			return &tasks[i];
	if (nr_tasks == MAX_TASKS)
		errx(2, "too many tasks");
	tasks[nr_tasks].tid = tid;
	return &tasks[nr_tasks++];
}

/* A child has its parent's callers, unless it has a stack of its own. */
static void adopt(const struct task *parent)
{
	unsigned int known = nr_tasks;
	struct task *child;
	unsigned long tid;

	ptrace(PTRACE_GETEVENTMSG, parent->tid, 0, &tid);
	child = find_task(tid);
	if (nr_tasks > known)
		waitpid(tid, NULL, __WALL);
	child->memory = open_memory(tid);
	follow(child);
	if (child->regs.SP == parent->regs.SP)
		child->callers = parent->callers;
	compare(child);
	ptrace(PTRACE_SINGLESTEP, tid, 0, 0);
}

static void run_to_entry_point(struct task *task)
{
	Elf64_auxv_t entry = {};
	unsigned long code;
	char path[32];
	FILE *vector;

	snprintf(path, sizeof(path), "/proc/%d/auxv", task->tid);
	vector = fopen(path, "r");
	while (entry.a_type != AT_ENTRY)
		if (!vector || fread(&entry, sizeof(entry), 1, vector) != 1)
			errx(2, "%s has no entry point", path);
	fclose(vector);

	code = peek(task->tid, entry.a_un.a_val);
	ptrace(PTRACE_POKEDATA, task->tid, entry.a_un.a_val, BREAKPOINT);
	ptrace(PTRACE_CONT, task->tid, 0, 0);
	waitpid(task->tid, NULL, 0);
	ptrace(PTRACE_POKEDATA, task->tid, entry.a_un.a_val, code);
	transfer_registers(PTRACE_GETREGSET, task->tid, &task->regs);
	task->regs.IP = entry.a_un.a_val;
	transfer_registers(PTRACE_SETREGSET, task->tid, &task->regs);
}

static void on_stop(struct task *task, int status)
{
	long signal = WSTOPSIG(status);

	/* A child can stop before its parent has told of it. */
	if (!task->memory)
		return;

	if (status >> 16) {
		adopt(task);
		signal = 0;
	} else if (signal == SIGTRAP) {
		follow(task);
		compare(task);
		signal = 0;
	} else if (signal == SIGCHLD) {
		signal = 0;
	} else {
		task->doing = DELIVERY;
	}
	ptrace(PTRACE_SINGLESTEP, task->tid, 0, signal);
}

int main(int argc, char **argv)
{
	bool loader = argc > 1 && !strcmp(argv[1], "--loader");
	struct task *first;
	int status;
	pid_t tid;

	if (argc < 2 + loader)
		errx(2, "usage: stepper [--loader] COMMAND...");
	stay_on_this_cpu();
	first = find_task(start_traced(argv + 1 + loader));
	first->memory = open_memory(first->tid);
	if (!loader)
		run_to_entry_point(first);
	ptrace(PTRACE_SINGLESTEP, first->tid, 0, 0);

	while ((tid = waitpid(-1, &status, __WALL)) > 0) {
		if (WIFSTOPPED(status))
			on_stop(find_task(tid), status);
		else if (status)
			errx(2, "the program ended with status %#x", status);
	}
	printf("steps=%u tasks=%u by_sframe=%u wrong=%u wrong_and_trusted=%u wrong_and_outermost=%u\n",
	       steps, nr_tasks, by_sframe, wrong, wrong_and_trusted, wrong_and_outermost);
	return 0;
}
