// SPDX-License-Identifier: GPL-2.0
// Generated code with no frame record is rewritten in place, with frames of other sizes.
// expect: launcher outer main
// never: [unknown] [unknown]
#define FIRST launcher
#include "case.h"
#include "generated.h"

FRAME void callee(void)
{
	for (int i = 0; i < 1000000; i++)
		KEEP();
}

FRAME void run(void *code, unsigned int size)
{
	unsigned int stub[] = {
		GROW(size), SAVE_LINK, NOP, CALL, NOP, LOAD_LINK, SHRINK(size), RETURN
	};

	emit(code, stub, sizeof(stub))(callee);
	KEEP();
}

FRAME void launcher(void)
{
	void *code = map_code();
	unsigned int round = 0;

	HOT(run(code, 16 + 16 * (round++ % 7)));
}
