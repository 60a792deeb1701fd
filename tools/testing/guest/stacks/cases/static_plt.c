// SPDX-License-Identifier: GPL-2.0
// A static link has no .eh_frame_hdr, and no table for its PLT.
// flags: -fno-builtin -static
// expect: caller outer main
#define FIRST caller
#include "case.h"
#include "plt.h"
