/* SPDX-License-Identifier: GPL-2.0 */
#ifndef TRACER_SYSTEM_H
#define TRACER_SYSTEM_H

/* Files, tasks and modules. Each of these fails the case if it cannot do its job. */
#include "check.h"

/* Valid until the thread's eighth call after this one. */
const char *text(const char *format, ...) __printf(1, 2);

/* The result has a zero byte after it, and is the caller's to free. */
char *read_file(const char *path, size_t *size);
void write_file(const char *path, const void *bytes, size_t size);
void set_file(const char *path, const char *value);

/* The number after @key, which starts a line of the file. */
long number_in(const char *path, const char *key);

/* One of ustack's counters. */
long counter(const char *name);
void set_parameter(const char *name, long value);

void *map(size_t size, int flags, int fd);

/* Zeroed memory that children share. */
void *shared(size_t size);

int cpus(void);
void pin(int cpu);

pthread_t start_thread(void *(*run)(void *), void *argument);
void *join(pthread_t thread);

/* Returns twice, as fork() does. The child dies with its parent. */
pid_t spawn(void);

/* The child's status, which must be 0 for reap(). */
int status_of(pid_t child);
void reap(pid_t child);

/* The letter that ps shows. */
char state_of(pid_t tid);
bool sleeps_in(pid_t tid, long system_call);

bool is_loaded(const char *module);
void load(const char *module);

/* Returns 0 or a negative errno. */
int try_load(const char *module);

/* Try once. Returns false if the module is busy. */
bool try_unload(const char *module);
void unload(const char *module);

/* Start again with an empty cache and counters of zero. */
void reload(void);

#endif /* TRACER_SYSTEM_H */
