/* SPDX-License-Identifier: GPL-2.0 */
#ifndef RELEASE_FRAMES_H
#define RELEASE_FRAMES_H

#include <dlfcn.h>
#include <linux/ustack.h>

#include "shadow.h"
#include "system.h"

/* @frames are all of @expected. In these programs a file offset is an offset from the base. */
static inline void check_frames(const struct ustack_frame *frames, long nr,
				const struct stack *expected)
{
	CHECK_EQ(nr, expected->nr);
	for (long i = 0; i < nr; i++) {
		Dl_info file;

		CHECK_EQ(frames[i].address, expected->address[i]);
		CHECK_EQ(frames[i].method, i ? USTACK_METHOD_EH_FRAME : USTACK_METHOD_REGISTERS);
		CHECK_EQ(frames[i].flags,
			 USTACK_FRAME_TRUSTED | USTACK_FRAME_IN_FILE | (i ? 0 : USTACK_FRAME_EXACT));
		CHECK(dladdr((void *)frames[i].address, &file));
		CHECK_EQ(frames[i].file_offset, frames[i].address - (uint64_t)file.dli_fbase);
		CHECK_EQ(frames[i].build_id_size, USTACK_BUILD_ID_MAX);
	}
}

#endif /* RELEASE_FRAMES_H */
