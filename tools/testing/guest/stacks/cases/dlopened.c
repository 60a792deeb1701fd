// SPDX-License-Identifier: GPL-2.0
// The stack passes through a library that dlopen() loaded.
// expect: spinner * visit start outer main
#define FIRST start
#include "case.h"
#include "library.h"

FRAME void start(void)
{
	visit(dlopen(LIBRARIES "small.so", RTLD_NOW));
	KEEP();
}
