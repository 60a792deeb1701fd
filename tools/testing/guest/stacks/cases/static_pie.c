// SPDX-License-Identifier: GPL-2.0
// A static link that is loaded anywhere.
// flags: -fno-builtin -static-pie
// expect: caller outer main
#define FIRST caller
#include "case.h"
#include "plt.h"
