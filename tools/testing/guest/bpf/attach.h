/* SPDX-License-Identifier: GPL-2.0 */
#ifndef BPF_ATTACH_H
#define BPF_ATTACH_H

#include "probes.h"
#include "probes.skel.h"
#include "tracer.h"

/* Load the programs whose names are words of @names, or return NULL. */
struct probes *try_loading(const char *names);

/* Load and attach them, for this thread. They read whole frames, and request nothing yet. */
struct probes__bss *attach(const char *names);

#endif /* BPF_ATTACH_H */
