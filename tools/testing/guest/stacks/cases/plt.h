/* SPDX-License-Identifier: GPL-2.0 */
/* Short calls through the PLT. strlen() is an indirect function, so static links have one too. */
#include <string.h>

FRAME void caller(void)
{
	HOT(time_is_up |= strlen(""));
}
