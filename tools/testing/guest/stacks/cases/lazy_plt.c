// SPDX-License-Identifier: GPL-2.0
// Every call goes through the PLT and the resolver, whose frame hangs off rbx.
// flags: -fno-builtin -Wl,-z,lazy
// env: LD_BIND_NOT=1
// expect: caller outer main
#define FIRST caller
#include "case.h"

FRAME void caller(void)
{
	HOT(time_is_up |= abs(0));
}
