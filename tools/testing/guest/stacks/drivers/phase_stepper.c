// SPDX-License-Identifier: GPL-2.0
/*
 * phase_stepper COMMAND...
 *
 * Single-steps the main thread of a program from one int3 instruction to the next:
 * that is a phase. A shadow stack follows the calls that are made in the phase. For
 * each distinct step below such a call, this prints
 *
 *   step PHASE END IP RETURN_ADDRESS... | WALKED_ADDRESS...
 *
 * and after each phase, the program's mappings. ../test_runtimes.py judges the steps.
 */
#define _GNU_SOURCE
#include <err.h>
#include <search.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/wait.h>

#include "processor.h"
#include "walk.h"

static pid_t tid;
static int memory;

/* Returns false once the program has ended. */
static bool resume(enum __ptrace_request how)
{
	int status, signal = 0;
	pid_t stopped;

	do {
		ptrace(how, tid, 0, signal);
		while ((stopped = waitpid(-1, &status, __WALL)) != tid)
			if (stopped < 0)
				err(2, "waitpid");
		if (!WIFSTOPPED(status) && status)
			errx(2, "the program ended with status %#x", status);
		/*
		 * The first new thread is left stopped, and later ones are not traced. In Go it
		 * is sysmon, which would preempt a stepped goroutine after every few steps.
		 */
		if (status >> 16)
			ptrace(PTRACE_SETOPTIONS, tid, 0, PTRACE_O_EXITKILL);
		signal = status >> 16 ? 0 : WSTOPSIG(status);
	} while (status && signal != SIGTRAP);
	return status;
}

static bool is_at_int3(void)
{
	siginfo_t info;

	return !ptrace(PTRACE_GETSIGINFO, tid, 0, &info) && info.si_code == SI_KERNEL;
}

static int compare_lines(const void *a, const void *b)
{
	return strcmp(a, b);
}

static void print_step(unsigned int phase, unsigned long ip, const struct stack *callers)
{
	static struct walk walk;
	static void *printed;
	size_t size;
	char *text;
	FILE *line = open_memstream(&text, &size);

	walk_task(&walk, tid, memory);
	fprintf(line, "step %u %u %lx", phase, walk.end, ip);
	for (unsigned int i = callers->nr; i--;)
		fprintf(line, " %lx", callers->addresses[i]);
	fputs(" |", line);
	for (unsigned int i = 0; i < walk.nr; i++)
		fprintf(line, " %llx", walk.frames[i].address);
	fclose(line);

	if (*(char **)tsearch(text, &printed, compare_lines) == text)
		puts(text);
	else
		free(text);
}

/* Reaching a return address ends its call, and all later ones: Go's gogo gets there by a jump. */
static void pop_to(struct stack *callers, unsigned long ip)
{
	for (unsigned int i = callers->nr; i--;) {
		if (callers->addresses[i] == ip) {
			callers->nr = i;
			return;
		}
	}
}

static void step_phase(unsigned int phase)
{
	static struct stack callers;
	struct user_regs_struct regs;
	enum instruction did = OTHER;

	callers.nr = 0;
	do {
		transfer_registers(PTRACE_GETREGSET, tid, &regs);
		if (callers.nr == MAX_FRAMES)
			errx(2, "the shadow stack is full");
		if (did == CALL)
			callers.addresses[callers.nr++] = new_return_address(tid, &regs);
		else if (did == RETURN || did == INDIRECT_JUMP)
			pop_to(&callers, regs.IP);
		if (callers.nr)
			print_step(phase, regs.IP, &callers);
		did = decode(tid, &regs);
		if (!resume(PTRACE_SINGLESTEP))
			errx(2, "the program ended in a phase");
	} while (!is_at_int3());
}

static void print_mappings(void)
{
	char line[512];
	FILE *maps;

	snprintf(line, sizeof(line), "/proc/%d/maps", tid);
	maps = fopen(line, "re");
	if (!maps)
		err(2, "%s", line);
	while (fgets(line, sizeof(line), maps))
		printf("map %s", line);
	fclose(maps);
}

int main(int argc, char **argv)
{
	unsigned int phase = 0;

	if (argc < 2)
		errx(2, "usage: phase_stepper COMMAND...");
	stay_on_this_cpu();
	tid = start_traced(argv + 1);
	memory = open_memory(tid);
	while (resume(PTRACE_CONT)) {
		step_phase(phase++);
		print_mappings();
	}
	return 0;
}
