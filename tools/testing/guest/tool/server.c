// SPDX-License-Identifier: GPL-2.0
/*
 * Does what servers do to a recording, a line of input at a time, and answers each
 * with a number. The commands are in obey(). With arguments, it obeys those instead.
 */
#include <dlfcn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>

#include "known.h"

#define ROUNDS		100
#define MAX_THREADS	256

static FRAME void leaky(void)
{
	MUST(malloc(1000));
}

static FRAME void tidy(void)
{
	free(realloc(malloc(24), 5000));
}

static void *work(void *unused)
{
	for (int i = 0; i < ROUNDS; i++) {
		leaky();
		tidy();
	}
	return NULL;
}

static void run_threads(int count)
{
	pthread_t threads[MAX_THREADS];

	for (int i = 0; i < count; i++)
		threads[i] = start(work);
	for (int i = 0; i < count; i++)
		pthread_join(threads[i], NULL);
}

/* Each worker leaks once. With a @program, that is after running it with execve. */
static void run_workers(int count, const char *program)
{
	int status;

	for (int i = 0; i < count; i++) {
		if (fork())
			continue;
		if (program) {
			close(STDOUT_FILENO);
			execl(program, program, "leak", NULL);
		}
		leaky();
		_exit(!!program);
	}
	while (wait(&status) > 0)
		MUST(!status);
}

static void *library;

static FRAME unsigned long use_library(void)
{
	return ((unsigned long (*)(void))dlsym(library, "use_plugin"))();
}

/* In place of the last one. Without a @path, there is none afterwards. */
static unsigned long load_library(const char *path)
{
	if (library)
		dlclose(library);
	library = path ? dlopen(path, RTLD_NOW) : NULL;
	MUST(library || !path);
	return path ? use_library() : 0;
}

/* Milliseconds so far that this thread has not run. */
static long time_off_cpu(void)
{
	struct timespec now, ran;

	clock_gettime(CLOCK_MONOTONIC, &now);
	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &ran);
	return (now.tv_sec - ran.tv_sec) * 1000 + (now.tv_nsec - ran.tv_nsec) / 1000000;
}

/* Maps new files as code, @times each, and tells how long that was off the CPU. */
static long map_code(int files, int times)
{
	long before = time_off_cpu();

	for (int i = 0; i < files; i++) {
		int fd = memfd_create("code", 0);
		void *at = mmap(NULL, 1, PROT_NONE, MAP_PRIVATE, fd, 0);

		for (int j = 0; j < times; j++)
			MUST(mmap(at, 1, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_FIXED, fd, 0) == at);
		close(fd);
	}
	return time_off_cpu() - before;
}

static void take_paths(unsigned int turns);

static FRAME void left_turn(unsigned int turns)
{
	take_paths(turns);
}

static FRAME void right_turn(unsigned int turns)
{
	take_paths(turns);
}

/* Has one hit at the end of each path of so many @turns. */
static FRAME void take_paths(unsigned int turns)
{
	if (!turns) {
		hit();
		return;
	}
	left_turn(turns - 1);
	right_turn(turns - 1);
}

static void *serve(void *main_thread);

static unsigned long obey(char *line)
{
	const char *verb = strtok(line, "\n "), *word = strtok(NULL, "\n ");
	int number = word ? atoi(word) : 0;
	pthread_t heir;

	if (!strcmp(verb, "leak")) {
		leaky();
	} else if (!strcmp(verb, "threads")) {
		run_threads(number);
	} else if (!strcmp(verb, "workers")) {
		run_workers(number, strtok(NULL, "\n "));
	} else if (!strcmp(verb, "load")) {
		return load_library(word);
	} else if (!strcmp(verb, "use")) {
		return use_library();
	} else if (!strcmp(verb, "map")) {
		return labs(map_code(number, 1));
	} else if (!strcmp(verb, "flood")) {
		map_code(1, number);
	} else if (!strcmp(verb, "paths")) {
		take_paths(number);
	} else if (!strcmp(verb, "retire")) {
		MUST(!pthread_create(&heir, NULL, serve, (void *)pthread_self()));
		pthread_exit(NULL);
	}
	return 0;
}

static void *serve(void *main_thread)
{
	char line[4096];

	if (main_thread)
		pthread_join((pthread_t)main_thread, NULL);
	dprintf(STDOUT_FILENO, "0\n");
	while (fgets(line, sizeof(line), stdin))
		dprintf(STDOUT_FILENO, "%lu\n", obey(line));
	exit(0);
}

int main(int count, char **words)
{
	if (count == 1)
		serve(NULL);
	for (int i = 1; i < count; i++)
		dprintf(STDOUT_FILENO, "%lu\n", obey(words[i]));
	return 0;
}
