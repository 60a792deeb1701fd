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
#ifdef __aarch64__
	asm volatile("movz xzr, #0x6d61" : : : "memory");
#else
	asm volatile("nopl 0x6b72616d(%%rax)" : : : "memory");
#endif
}

static const uint8_t x86_mark[] = { 0x0f, 0x1f, 0x80, 0x6d, 0x61, 0x72, 0x6b };
static const uint8_t arm64_mark[sizeof(x86_mark)] = { 0x3f, 0xac, 0x8d, 0xd2 };

/* What the plugins use of version 4 of QEMU's interface, whose header Debian does not ship. */
enum { NO_REGISTERS = 0, READS_REGISTERS = 1, READS_AND_WRITES = 3 };

/* GLib's GArray and GByteArray. */
struct array {
	void *data;
	unsigned int length;
};

struct register_description {
	void *handle;
	const char *name, *feature;
};

/* The start of qemu_info_t. */
struct machine {
	const char *architecture;
};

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
struct array *qemu_plugin_get_registers(void);
int qemu_plugin_read_register(void *handle, struct array *bytes);
bool qemu_plugin_read_memory_vaddr(uint64_t address, struct array *bytes, size_t size);
struct array *g_byte_array_new(void);
struct array *g_byte_array_set_size(struct array *bytes, unsigned int size);

static inline bool is_kernels(void *instruction)
{
	return (int64_t)qemu_plugin_insn_vaddr(instruction) < 0;
}

static inline bool is_mark(void *instruction)
{
	uint8_t bytes[sizeof(x86_mark)] = {};

	qemu_plugin_insn_data(instruction, bytes, sizeof(bytes));
	return !memcmp(bytes, x86_mark, sizeof(bytes)) || !memcmp(bytes, arm64_mark, sizeof(bytes));
}

#endif
