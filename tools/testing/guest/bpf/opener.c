// SPDX-License-Identifier: GPL-2.0
/* For the sample: opens two files from two places, once its input ends. */
#include <fcntl.h>
#include <stdio.h>

static int open_null(void)
{
	return open("/dev/null", O_RDONLY) < 0;
}

static int open_zero(void)
{
	return open("/dev/zero", O_RDONLY) < 0;
}

int main(void)
{
	puts("ready");
	fflush(stdout);
	getchar();
	return open_null() + open_zero();
}
