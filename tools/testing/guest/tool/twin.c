// SPDX-License-Identifier: GPL-2.0
/*
 * Hits the event in a function called NAME, prints a line and waits for input.
 * Builds with names of one length differ in nothing else. It has no libc, so
 * that hundreds of copies run quickly.
 */
#include "known.h"

static __always_inline void call(long number, long fd, char *byte)
{
	asm volatile("syscall" : "+a"(number) : "D"(fd), "S"(byte), "d"(1) : "rcx", "r11", "memory");
}

static FRAME void NAME(void)
{
	char byte = '\n';

	hit();
	call(SYS_write, STDOUT_FILENO, &byte);
	call(SYS_read, STDIN_FILENO, &byte);
}

void run(void)
{
	NAME();
	call(SYS_exit_group, 0, NULL);
}

asm(".globl _start\n"
	".type _start, @function\n"
	"_start: .cfi_startproc\n"
	".cfi_undefined rip\n"
	"call run\n"
	".cfi_endproc");
