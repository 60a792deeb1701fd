// SPDX-License-Identifier: GPL-2.0
// A library lives in a memfd.
// expect: spinner * visit start outer main
#define FIRST start
#include "case.h"
#include "library.h"
#include <stdio.h>
#include <sys/mman.h>

FRAME void start(void)
{
	char path[32];

	snprintf(path, sizeof(path), "/proc/self/fd/%d", memfd_create("library", 0));
	copy(LIBRARIES "large.so", path);
	visit(dlopen(path, RTLD_NOW));
	KEEP();
}
