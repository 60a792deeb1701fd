/* SPDX-License-Identifier: GPL-2.0 */
#ifndef CHAIN_H
#define CHAIN_H

#define LINKS 256

/* A chain is an array of these. Each function calls the next. */
struct link {
	void (*call)(const struct link *next);
};

#endif
