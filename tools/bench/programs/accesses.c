// SPDX-License-Identifier: GPL-2.0
/*
 * A QEMU plugin. Between two marks, it logs each access of the guest's kernel to
 * memory: the CPU, the pair of marks, whether it wrote, and the physical address.
 */
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#include "plugin.h"

#define MAX_CPUS 64

/* For each CPU, how many marks it has passed. */
static unsigned int marks[MAX_CPUS];
static FILE *out;

static void on_mark(unsigned int cpu, void *unused)
{
	marks[cpu]++;
	fflush(out);
}

static void on_access(unsigned int cpu, uint32_t kind, uint64_t address, void *unused)
{
	if (marks[cpu] % 2)
		fprintf(out, "%u %u %d %lu\n", cpu, marks[cpu] / 2, qemu_plugin_mem_is_store(kind),
			qemu_plugin_hwaddr_phys_addr(qemu_plugin_get_hwaddr(kind, address)));
}

static void on_translation(uint64_t plugin, void *block)
{
	for (size_t i = 0; i < qemu_plugin_tb_n_insns(block); i++) {
		void *instruction = qemu_plugin_tb_get_insn(block, i);

		if (is_kernels(instruction))
			qemu_plugin_register_vcpu_mem_cb(instruction, on_access, NO_REGISTERS,
							 READS_AND_WRITES, NULL);
		else if (is_mark(instruction))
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
