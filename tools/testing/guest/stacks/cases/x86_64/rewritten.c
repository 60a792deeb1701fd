// SPDX-License-Identifier: GPL-2.0
// Generated code with no frame pointer is rewritten in place, with frames of other sizes.
// expect: launcher outer main
// never: [unknown] [unknown]
#define FIRST launcher
#include "case.h"
#include <string.h>
#include <sys/mman.h>

/* sub $N,%rsp; call *%rdi; nops; add $N,%rsp; ret */
static const char head[] = "\x48\x83\xec\x08\xff\xd7", tail[] = "\x48\x83\xc4\x08\xc3";

FRAME void callee(void)
{
	for (int i = 0; i < 1000000; i++)
		KEEP();
}

FRAME void launcher(void)
{
	char *code = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC,
			  MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	unsigned int round = 0;

	memset(code, 0x90, 200);
	memcpy(code, head, 4);
	memcpy(code + 100, head + 4, 2);
	memcpy(code + 200, tail, sizeof(tail));
	HOT(code[3] = code[203] = 8 + 16 * (round++ % 7); ((void (*)(void (*)(void)))code)(callee));
}
