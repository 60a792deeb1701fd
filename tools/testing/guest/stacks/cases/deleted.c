// SPDX-License-Identifier: GPL-2.0
// A library is deleted before its first sample, and another takes its name.
// expect: spinner * visit start outer main
#define FIRST start
#include "case.h"
#include "library.h"

FRAME void start(void)
{
	char path[] = "/tmp/deletedXXXXXX";
	void *library;

	close(mkstemp(path));
	copy(LIBRARIES "small.so", path);
	library = dlopen(path, RTLD_NOW);
	unlink(path);
	copy(LIBRARIES "large.so", path);
	visit(library);
	unlink(path);
}
