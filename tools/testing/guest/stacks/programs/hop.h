/* SPDX-License-Identifier: GPL-2.0 */
#ifndef HOP_H
#define HOP_H

#include <linux/ustack.h>

/* One function on a route. It fills in the other fields, and calls the next. */
struct hop {
	void (*call)(struct hop *self);
	void *return_address;
	/* How a walk can get from this function to its caller. */
	enum ustack_method method;
};

void HOP(struct hop *self);

#endif
