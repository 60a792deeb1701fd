// SPDX-License-Identifier: GPL-2.0
/*
 * A QEMU plugin for a guest of one CPU, x86-64 or arm64. Between two marks, it
 * counts the instructions that the kernel executes, in any task or interrupt.
 *
 * It follows each task's calls of the functions in openers[], and of ustack's
 * modules. Such a call is a span, and an instruction has the kind of the
 * innermost span that is open in its task.
 *
 * The one argument is folder=FOLDER. The guest copies /proc/kallsyms there before
 * the first mark, and /proc/modules before each pair of marks. After pair N the
 * plugin writes two files there:
 *
 *   blocks-N	a line for each block of code and kind: address, kind, instructions
 *   walks-N	a line for each span of kind WALK: its instructions, and the
 *		samples that interrupted it
 */
#include <err.h>
#include <fnmatch.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include "plugin.h"

#define ARRAY_SIZE(array)	(sizeof(array) / sizeof(*(array)))
#define MAX_SPANS		32
#define MAX_FUNCTIONS		256
#define MAX_MODULES		256

/* recordings.py has the same numbers. */
enum kind {
	/* No span is open, or that of an interrupt or of one of perf's hooks. */
	OTHER,
	/* A system call or page fault of a program. */
	PROGRAM,
	/* The kernel's user unwinder, or any call of ustack's modules outside WORK. */
	WALK,
	/* An item of a workqueue. */
	WORK,
	/* Unwinding the kernel's stack for a sample, unless that has interrupted a WALK. */
	KERNEL_STACK,
	KINDS,
};

/* What the start of a block means. Each kind is one too, and opens a span of that kind. */
enum { NOTHING = KINDS, IN_MODULE, SWITCHES_TASK, STARTS_TASK };

static const struct {
	const char *pattern;
	int event;
} openers[] = {
	{ "__switch_to",			SWITCHES_TASK },
	{ "schedule_tail",			STARTS_TASK },
	{ "unwind_user",			WALK },
	{ "perf_callchain_user",		WALK },
	{ "process_one_work",			WORK },
	{ "perf_callchain_kernel",		KERNEL_STACK },
	/* x86-64 */
	{ "x64_sys_call",			PROGRAM },
	{ "do_user_addr_fault",			PROGRAM },
	{ "sysvec_*",				OTHER },
	{ "common_interrupt",			OTHER },
	/* arm64 */
	{ "do_el0_svc",				PROGRAM },
	{ "do_mem_abort",			PROGRAM },
	{ "el1h_64_irq_handler",		OTHER },
	/* What a recording adds to system calls. */
	{ "__perf_event_task_sched_*",		OTHER },
	{ "perf_event_comm",			OTHER },
	{ "perf_event_exec",			OTHER },
	{ "perf_event_exit_task",		OTHER },
	{ "perf_event_fork",			OTHER },
	{ "perf_event_init_task",		OTHER },
	{ "perf_event_mmap",			OTHER },
	{ "unwind_deferred_task_exit",		OTHER },
	{ "bpf_trace_run*",			OTHER },
	{ "trace_call_bpf",			OTHER },
};

/* QEMU's unit of translation, which ends at a jump, call or return. */
struct block {
	uint64_t address, instructions, runs[KINDS];
	int event;
	struct block *next;
};

struct span {
	enum kind kind;
	uint64_t return_address, stack_pointer, instructions, samples;
};

/* spans[0] is of kind OTHER, and never closes. */
struct task {
	uint64_t address;
	struct span spans[MAX_SPANS], *innermost;
	struct task *next;
};

static struct { uint64_t address; int event; } functions[MAX_FUNCTIONS];
static struct { uint64_t start, end; bool is_ours; } modules[MAX_MODULES];
static size_t nr_functions, nr_modules;

static struct block *blocks;
static struct task *tasks, *current;
static const char *folder;
static unsigned int pairs;
/* Open between the two marks of a pair. */
static FILE *walks;

static bool is_arm64;
static void *stack_register, *second_argument, *link_register;
static struct array *bytes;

static void *allocate(size_t size)
{
	void *memory = calloc(1, size);

	if (!memory)
		err(1, "calloc");
	return memory;
}

/* @name may have a %u, for the number of the pair of marks. */
static FILE *open_file(const char *name, const char *mode)
{
	char path[PATH_MAX];
	int length = snprintf(path, sizeof(path), "%s/", folder);
	FILE *file;

	snprintf(path + length, sizeof(path) - length, name, pairs);
	file = fopen(path, mode);
	if (!file)
		err(1, "%s", path);
	return file;
}

static void *find_register(const char *name)
{
	struct array *all = qemu_plugin_get_registers();
	struct register_description *each = all->data;

	for (unsigned int i = 0; i < all->length; i++)
		if (!strcmp(each[i].name, name))
			return each[i].handle;
	errx(1, "no register is named %s", name);
}

static uint64_t read_register(void *handle)
{
	g_byte_array_set_size(bytes, 0);
	if (qemu_plugin_read_register(handle, bytes) != sizeof(uint64_t))
		errx(1, "cannot read a register");
	return *(uint64_t *)bytes->data;
}

/* Valid at the first instruction of a function. */
static uint64_t read_return_address(uint64_t stack_pointer)
{
	if (is_arm64)
		return read_register(link_register);
	if (!qemu_plugin_read_memory_vaddr(stack_pointer, bytes, sizeof(uint64_t)))
		errx(1, "cannot read the stack");
	return *(uint64_t *)bytes->data;
}

static void read_functions(void)
{
	FILE *file = open_file("kallsyms", "r");
	char line[1024], name[sizeof(line)];
	uint64_t address;

	while (fgets(line, sizeof(line), file)) {
		/* NAME.cold and the like are not entered by a call. */
		if (sscanf(line, "%lx %*[tTW] %s", &address, name) != 2 || strchr(name, '.'))
			continue;
		for (size_t i = 0; i < ARRAY_SIZE(openers); i++) {
			if (fnmatch(openers[i].pattern, name, 0))
				continue;
			if (nr_functions == MAX_FUNCTIONS)
				errx(1, "too many functions");
			functions[nr_functions].address = address;
			functions[nr_functions++].event = openers[i].event;
		}
	}
	fclose(file);
}

/* A module's size includes its data, which lies elsewhere. Its code ends by the next module's. */
static void read_modules(void)
{
	FILE *file = open_file("modules", "r");
	char line[1024];
	uint64_t start, size;

	while (nr_modules < MAX_MODULES && fgets(line, sizeof(line), file)) {
		if (sscanf(line, "%*s %lu %*s %*s %*s %lx", &size, &start) != 2)
			errx(1, "not a module: %s", line);
		modules[nr_modules].start = start;
		modules[nr_modules].end = start + size;
		modules[nr_modules++].is_ours = !strncmp(line, "ustack", strlen("ustack"));
	}
	fclose(file);
	for (size_t i = 0; i < nr_modules; i++)
		for (size_t j = 0; j < nr_modules; j++)
			if (modules[i].start < modules[j].start && modules[j].start < modules[i].end)
				modules[i].end = modules[j].start;
}

static int event_at(uint64_t address)
{
	for (size_t i = 0; i < nr_functions; i++)
		if (functions[i].address == address)
			return functions[i].event;
	for (size_t i = 0; i < nr_modules; i++)
		if (modules[i].is_ours && modules[i].start <= address && address < modules[i].end)
			return IN_MODULE;
	return NOTHING;
}

static struct task *task_at(uint64_t address)
{
	struct task *task;

	for (task = tasks; task; task = task->next)
		if (task->address == address)
			return task;
	task = allocate(sizeof(*task));
	task->address = address;
	task->innermost = task->spans;
	task->next = tasks;
	tasks = task;
	return task;
}

static void open_span(enum kind kind)
{
	uint64_t stack_pointer = read_register(stack_register);
	uint64_t return_address = read_return_address(stack_pointer);
	struct span *span = current->innermost;

	/* QEMU may start a block again, and a tail call stays in its caller's span. */
	if (span->stack_pointer == stack_pointer && span->return_address == return_address)
		return;
	if (++span == current->spans + MAX_SPANS)
		errx(1, "too many open spans");
	*span = (struct span) { kind, return_address, stack_pointer };
	current->innermost = span;
}

static void close_span(void)
{
	struct span *span = current->innermost;

	/* A deeper call from the same place has returned. */
	if (read_register(stack_register) < span->stack_pointer)
		return;
	if (span->kind == WALK && walks)
		fprintf(walks, "%lu %lu\n", span->instructions, span->samples);
	current->innermost--;
}

static void open_kernel_stack(void)
{
	for (struct span *span = current->innermost; span > current->spans; span--) {
		if (span->kind == WALK) {
			span->samples++;
			return;
		}
	}
	open_span(KERNEL_STACK);
}

static void handle(int event)
{
	enum kind inside = current->innermost->kind;

	switch (event) {
	case SWITCHES_TASK:
		current = task_at(read_register(second_argument));
		break;
	case STARTS_TASK:
		/* The last task at this address never returned from exit(). */
		current->innermost = current->spans;
		break;
	case IN_MODULE:
		if (inside != WALK && inside != WORK)
			open_span(WALK);
		break;
	case PROGRAM:
		/* A page fault in a walk or an interrupt is part of it. */
		if (current->innermost == current->spans)
			open_span(PROGRAM);
		break;
	case KERNEL_STACK:
		open_kernel_stack();
		break;
	default:
		open_span(event);
	}
}

static void on_block(unsigned int cpu, void *data)
{
	struct block *block = data;

	if (block->address == current->innermost->return_address)
		close_span();
	if (block->event != NOTHING)
		handle(block->event);
	current->innermost->instructions += block->instructions;
	block->runs[current->innermost->kind]++;
}

static void start_counting(void)
{
	if (!pairs) {
		bytes = g_byte_array_new();
		stack_register = find_register(is_arm64 ? "sp" : "rsp");
		second_argument = find_register(is_arm64 ? "x1" : "rsi");
		link_register = is_arm64 ? find_register("x30") : NULL;
		read_functions();
	}
	read_modules();
	walks = open_file("walks-%u", "w");
	for (struct block *block = blocks; block; block = block->next) {
		block->event = event_at(block->address);
		memset(block->runs, 0, sizeof(block->runs));
	}
}

static void stop_counting(void)
{
	FILE *file = open_file("blocks-%u", "w");

	for (struct block *block = blocks; block; block = block->next) {
		for (int kind = 0; kind < KINDS; kind++)
			if (block->runs[kind])
				fprintf(file, "%lu %d %lu\n", block->address, kind,
					block->runs[kind] * block->instructions);
		/* The modules may be unloaded before the next mark. */
		if (block->event == IN_MODULE)
			block->event = NOTHING;
	}
	nr_modules = 0;
	fclose(file);
	fclose(walks);
	walks = NULL;
	pairs++;
}

static void on_mark(unsigned int cpu, void *unused)
{
	if (walks)
		stop_counting();
	else
		start_counting();
}

static void watch(void *code)
{
	struct block *block = allocate(sizeof(*block));

	block->address = qemu_plugin_insn_vaddr(qemu_plugin_tb_get_insn(code, 0));
	block->instructions = qemu_plugin_tb_n_insns(code);
	block->event = event_at(block->address);
	block->next = blocks;
	blocks = block;
	qemu_plugin_register_vcpu_tb_exec_cb(code, on_block, READS_REGISTERS, block);
}

static void on_translation(uint64_t plugin, void *code)
{
	if (is_kernels(qemu_plugin_tb_get_insn(code, 0))) {
		watch(code);
		return;
	}
	for (size_t i = 0; i < qemu_plugin_tb_n_insns(code); i++) {
		void *instruction = qemu_plugin_tb_get_insn(code, i);

		if (is_mark(instruction))
			qemu_plugin_register_vcpu_insn_exec_cb(instruction, on_mark, READS_REGISTERS,
							       NULL);
	}
}

const int qemu_plugin_version = 4;

int qemu_plugin_install(uint64_t plugin, const struct machine *machine, int argc, char **argv)
{
	if (argc != 1)
		return 1;
	folder = strdup(argv[0] + strlen("folder="));
	is_arm64 = !strcmp(machine->architecture, "aarch64");
	current = task_at(0);
	qemu_plugin_register_vcpu_tb_trans_cb(plugin, on_translation);
	return 0;
}
