# SPDX-License-Identifier: GPL-2.0
#
# What people type. The kernel's build system reads Kbuild, not this file.

KDIR ?= /lib/modules/$(shell uname -r)/build
KERNEL ?= stock
CPUS ?= 4

# Each kernel gets its own products. tools/env names the one that its KDIR is.
ifeq ($(origin KDIR)$(origin USTACK_KERNEL),environmentenvironment)
MO := $(CURDIR)/build/$(USTACK_KERNEL)
else
MO := $(CURDIR)/build/$(shell cat $(KDIR)/include/config/kernel.release 2>/dev/null || echo modules)
endif

MAKEFLAGS += --no-print-directory
TEST_ENV := tools/env --with test

.PHONY: modules demo test lint test-programs guest-test stress bench clean help

modules:
	mkdir -p $(MO)
	$(MAKE) -C $(KDIR) M=$(CURDIR) MO=$(MO) modules

demo:
	@tools/demo/run

test:
	@$(TEST_ENV) tools/testing/run

lint:
	@$(TEST_ENV) tools/lint $(T)

test-programs:
	@MAKEFLAGS= $(TEST_ENV) make -s -j$$(nproc) -f tools/testing/guest/programs.mk $(if $(DIRS),DIRS="$(DIRS)")

guest-test: test-programs
	@tools/vm --kernel $(KERNEL) --cpus $(CPUS) -- tools/testing/guest/run $(T)

stress:
	@$(TEST_ENV) tools/testing/run --stress

bench:
	@$(TEST_ENV) tools/bench/run

clean:
	rm -rf build

help:
	@echo 'make [KDIR=DIR]     build the modules for the running kernel, or the tree in DIR'
	@echo 'make demo           show whole stacks in a guest'
	@echo 'make test           run the linters, the host tests and the guest tests'
	@echo 'make lint           run the linters; T=NAME picks some'
	@echo 'make guest-test     run the guest tests on KERNEL=stock, debug or 7.2; T=PATTERN picks some'
	@echo 'make stress         run the long versions of the stress tests'
	@echo 'make bench          measure ustack beside its peers'
	@echo 'make clean          remove build/'
