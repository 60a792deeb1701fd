// SPDX-License-Identifier: GPL-2.0
/*
 * A QEMU plugin for a guest of one CPU. Between two marks, it counts the
 * instructions that the kernel executes, in any task or interrupt. At the second
 * it logs, for each block of code: the pair of marks, the address and the count.
 */
#include <stdio.h>
#include <stdlib.h>

#include "plugin.h"

/* QEMU's unit of translation, which ends at a jump, call or return. */
struct block {
	uint64_t address, instructions, runs;
	struct block *next;
};

static struct block *blocks;
static unsigned int marks;
static FILE *out;

static void on_mark(unsigned int cpu, void *unused)
{
	for (struct block *block = blocks; block; block = block->next) {
		if (marks % 2 && block->runs)
			fprintf(out, "%u %lu %lu\n", marks / 2, block->address,
				block->runs * block->instructions);
		block->runs = 0;
	}
	marks++;
	fflush(out);
}

static void on_block(unsigned int cpu, void *block)
{
	((struct block *)block)->runs++;
}

static void watch(void *code)
{
	struct block *block = malloc(sizeof(*block));

	if (!block)
		abort();
	*block = (struct block) {
		.address = qemu_plugin_insn_vaddr(qemu_plugin_tb_get_insn(code, 0)),
		.instructions = qemu_plugin_tb_n_insns(code),
		.next = blocks,
	};
	blocks = block;
	qemu_plugin_register_vcpu_tb_exec_cb(code, on_block, NO_REGISTERS, block);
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
			qemu_plugin_register_vcpu_insn_exec_cb(instruction, on_mark, NO_REGISTERS, NULL);
	}
}

const int qemu_plugin_version = 4;

/* Its one argument is out=FILE. */
int qemu_plugin_install(uint64_t plugin, const void *machine, int argc, char **argv)
{
	out = argc == 1 ? fopen(argv[0] + strlen("out="), "w") : NULL;
	qemu_plugin_register_vcpu_tb_trans_cb(plugin, on_translation);
	return !out;
}
