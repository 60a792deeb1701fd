// SPDX-License-Identifier: GPL-2.0
// The program's own code has SFrame and neither frame pointers nor .eh_frame.
// flags: -Wa,--gsframe
// after: objcopy -R .eh_frame -R .eh_frame_hdr $@
// expect: driver outer main
#define FIRST driver
#include "case.h"

FRAME int leaf(int n)
{
	int pad[40];

	pad[n % 40] = n;
	ESCAPE(pad);
	return pad[0];
}

FRAME int middle(int n)
{
	int pad[9];

	pad[0] = leaf(n);
	ESCAPE(pad);
	return pad[0] + leaf(n + 1);
}

FRAME void driver(void)
{
	HOT(middle(3));
}
