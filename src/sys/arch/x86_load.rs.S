/* SPDX-License-Identifier: GPL-2.0 */

#include <asm/asm.h>
#include <asm/smap.h>

// Cut here.

::kernel::concat_literals!(
	ALTERNATIVE("", "stac", X86_FEATURE_SMAP)
	"2: movq ({base},{offset}), {value}\n"
	"3:\n"
	ALTERNATIVE("", "clac", X86_FEATURE_SMAP)
	_ASM_EXTABLE_TYPE(2b, 3b, EX_TYPE_DEFAULT_MCE_SAFE)
)
