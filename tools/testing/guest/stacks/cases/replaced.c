// SPDX-License-Identifier: GPL-2.0
// A library is unloaded, overwritten in place and loaded again: same inode and addresses, new tables.
// expect: spinner * visit start outer main
#define FIRST start
#include "case.h"
#include "library.h"

FRAME void start(void)
{
	char path[] = "/tmp/replacedXXXXXX";
	void *library;

	close(mkstemp(path));
	copy(LIBRARIES "small.so", path);
	library = dlopen(path, RTLD_NOW);
	visit(library);
	dlclose(library);
	copy(LIBRARIES "large.so", path);
	visit(dlopen(path, RTLD_NOW));
	unlink(path);
}
