/* SPDX-License-Identifier: GPL-2.0 */
/* For cases that load ../programs/relay.S, which is built with a small frame and a large one. */
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/sendfile.h>
#include <unistd.h>

FRAME void spinner(void)
{
	HOT(KEEP());
}

FRAME void visit(void *library)
{
	void (*relay)(void (*callee)(void)) = dlsym(library, "relay");

	relay(spinner);
	KEEP();
}

/* Overwrites @to in place if it exists. */
static inline void copy(const char *from, const char *to)
{
	int in = open(from, O_RDONLY), out = open(to, O_WRONLY | O_CREAT, 0700);

	if (sendfile(out, in, NULL, 1 << 20) <= 0)
		abort();
	close(in);
	close(out);
}
