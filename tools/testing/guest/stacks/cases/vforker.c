// SPDX-License-Identifier: GPL-2.0
// vfork keeps its return address in a register, and the child runs on the parent's stack.
// expect: spawner outer main
#define FIRST spawner
#include "case.h"
#include <sys/wait.h>
#include <unistd.h>

FRAME void spawner(void)
{
	HOT(vfork() ? (void)wait(NULL) : _exit(0));
}
