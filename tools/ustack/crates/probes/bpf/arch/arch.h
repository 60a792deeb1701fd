/* SPDX-License-Identifier: GPL-2.0 OR MIT */
#ifndef USTACK_ARCH_H
#define USTACK_ARCH_H

/*
 * Registers and calling conventions. Each architecture's file has:
 *
 * REGS_IP() and the like	fields of a struct pt_regs
 * may_be_in_futex()		whether a sleeping task's system call can wait for a futex
 * return_address()		at a function's first instruction, or at its ret
 * is_within_call()		at a function's first instruction, whether an earlier call,
 *				known by its stack pointer and return address, is under way
 */
#include "../kernel.h"

/* For sleepable programs. Gives 0 if it cannot be read. */
static __u64 fetch_word(__u64 address)
{
	__u64 word = 0;

	bpf_copy_from_user(&word, sizeof(word), (void *)address);
	return word;
}

#if defined(TARGET_x86_64)
#include "x86.h"
#elif defined(TARGET_aarch64)
#include "arm64.h"
#else
#error "ustack supports x86-64 and arm64"
#endif

#endif /* USTACK_ARCH_H */
