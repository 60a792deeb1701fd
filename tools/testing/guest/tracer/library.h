/* SPDX-License-Identifier: GPL-2.0 */
#ifndef TRACER_LIBRARY_H
#define TRACER_LIBRARY_H

/*
 * Copies of hop.c, to put a frame from a file of the case's own on the stack.
 * Its two builds have the same size, addresses and build ID, and frames of
 * different sizes: the rules of one are wrong for the other.
 */
#include "tracer.h"

enum build { NARROW, WIDE };

struct image {
	char *bytes;
	size_t size;
	/* Where .eh_frame_hdr begins, and where the last table after it ends. */
	size_t tables, tables_end;
};

const struct image *image_of(enum build build);
void write_library(const char *path, enum build build);

/* ustack does not cache a file until its last change is two ticks old. */
void wait_until_cacheable(const char *path);

struct library {
	void *handle;
	char *base;
	void (*hop)(void (*run)(void));
};

struct library open_library(const char *path);
void close_library(struct library *library);

/* Request with the library's frame on the stack, which is left in @entered. */
const struct ut_record *trace_through(struct library *library, int tracer);

/* How many frames of such a trace need no table of the library's. */
#define FRAMES_BEFORE_HOP 6

/* Open, trace through, check that the stack is whole, and close. */
void check_library(const char *path, int tracer);

/* Trace through a library until ustack has taken one more file into its cache. */
void cache_library(const char *path, int tracer);

/* Put the library's tables out of memory, and leave its code in. */
void evict_tables(struct library *library, const char *path);
bool tables_are_resident(struct library *library);

/* Go to an empty tmpfs that goes away with the process, as do all its later mounts. */
void enter_scratch(void);

#endif /* TRACER_LIBRARY_H */
