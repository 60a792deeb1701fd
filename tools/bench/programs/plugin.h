/* SPDX-License-Identifier: GPL-2.0 */
#ifndef PLUGIN_H
#define PLUGIN_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* An instruction that does nothing, and that no compiler writes. */
static inline void mark(void)
{
	asm volatile("nopl 0x6b72616d(%%rax)" : : : "memory");
}

static const uint8_t mark_bytes[] = { 0x0f, 0x1f, 0x80, 0x6d, 0x61, 0x72, 0x6b };

/* What the plugins use of version 4 of QEMU's interface, whose header Debian does not ship. */
enum { NO_REGISTERS = 0, READS_AND_WRITES = 3 };

typedef void on_translation_t(uint64_t plugin, void *block);
typedef void on_instruction_t(unsigned int cpu, void *data);
typedef void on_access_t(unsigned int cpu, uint32_t kind, uint64_t address, void *data);

void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t plugin, on_translation_t *call);
void qemu_plugin_register_vcpu_tb_exec_cb(void *block, on_instruction_t *call, int flags,
					  void *data);
void qemu_plugin_register_vcpu_insn_exec_cb(void *instruction, on_instruction_t *call, int flags,
					    void *data);
void qemu_plugin_register_vcpu_mem_cb(void *instruction, on_access_t *call, int flags, int kinds,
				      void *data);
size_t qemu_plugin_tb_n_insns(void *block);
void *qemu_plugin_tb_get_insn(void *block, size_t index);
size_t qemu_plugin_insn_data(void *instruction, void *bytes, size_t size);
uint64_t qemu_plugin_insn_vaddr(void *instruction);
bool qemu_plugin_mem_is_store(uint32_t kind);
void *qemu_plugin_get_hwaddr(uint32_t kind, uint64_t address);
uint64_t qemu_plugin_hwaddr_phys_addr(void *place);

static inline bool is_kernels(void *instruction)
{
	return (int64_t)qemu_plugin_insn_vaddr(instruction) < 0;
}

static inline bool is_mark(void *instruction)
{
	uint8_t bytes[sizeof(mark_bytes)] = {};

	qemu_plugin_insn_data(instruction, bytes, sizeof(bytes));
	return !memcmp(bytes, mark_bytes, sizeof(bytes));
}

#endif
