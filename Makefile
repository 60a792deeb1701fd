# SPDX-License-Identifier: GPL-2.0
#
# What people type. The kernel's build system reads Kbuild, not this file.

KDIR ?= /lib/modules/$(shell uname -r)/build
KERNEL ?= stock
CPUS ?= 4

RELEASE := $(shell cut -s -d'"' -f2 $(KDIR)/include/generated/utsrelease.h 2>/dev/null)

# Each kernel gets its own products. tools/env names the one that its KDIR is.
ifeq ($(origin KDIR)$(origin USTACK_KERNEL),environmentenvironment)
MO := $(CURDIR)/build/$(USTACK_KERNEL)
else
MO := $(CURDIR)/build/$(RELEASE)
endif

# The kernel is checked first, and Debian's headers get the Rust metadata that they lack.
TREES := $(CURDIR)/build/trees
KBUILD = tree=$$(python3 tools/lib/ustack_kdir.py --trees $(TREES) $(KDIR)) && mkdir -p $(MO) && \
	$(MAKE) -C "$$tree" M=$(CURDIR) MO=$(abspath $(MO))

MAKEFLAGS += --no-print-directory
TEST_ENV := tools/env --with test
FOR_ARCH := $(if $(ARCH),--arch $(ARCH))

.PHONY: modules demo test test-all lint test-programs guest-test debug-test vanilla-test arm64-test
.PHONY: python-test java-test peer-test install-test stress fuzz bench bench-quick clean help

modules:
	@+$(KBUILD) modules

# The source that DKMS gets has no use for this.
-include tools/install/install.mk

demo:
	@tools/demo/run

test:
	@$(TEST_ENV) tools/testing/run

test-all:
	@tools/testing/run all

debug-test:
	@$(TEST_ENV) tools/testing/run debug $(if $(IF_BUILT),--if-built)

lint:
	@$(TEST_ENV) tools/lint $(T)

test-programs:
	@MAKEFLAGS= $(TEST_ENV) $(FOR_ARCH) \
		make -s -j$$(nproc) -f tools/testing/guest/programs.mk $(if $(DIRS),DIRS="$(DIRS)")

guest-test: test-programs
	@tools/vm $(FOR_ARCH) --kernel $(KERNEL) --cpus $(CPUS) -- tools/testing/guest/run $(T)

vanilla-test:
	@USTACK_TIMEOUT=$${USTACK_TIMEOUT:-3600} $(MAKE) guest-test KERNEL=vanilla

arm64-test:
	@USTACK_TIMEOUT=$${USTACK_TIMEOUT:-3600} $(MAKE) guest-test ARCH=arm64

python-test: test-programs
	@tools/testing/pythons $(T)

java-test:
	@MAKEFLAGS= tools/env --with java make -s -f tools/testing/guest/tool/java/build.mk
	@USTACK_JAVA=1 tools/vm --cpus $(CPUS) -- tools/testing/guest/run $(or $(T),test_java.)

peer-test: test-programs
	@tools/testing/peers

install-test:
	@$(TEST_ENV) tools/testing/tools/run $(or $(T),install.)

stress:
	@$(TEST_ENV) tools/testing/run stress

fuzz:
	@$(TEST_ENV) --with arm64 tools/testing/fuzz/run $(T)

bench:
	@$(TEST_ENV) --with bench tools/bench/run

bench-quick:
	@$(TEST_ENV) --with bench tools/bench/run counts sampling peers --rows --jobs 2 --check \
		--only java node go musl perl sqlite3 python3 gcc clang

clean:
	rm -rf build

help:
	@echo 'make [KDIR=DIR]     build the modules for the running kernel, or the tree in DIR'
	@echo 'make tool           build the ustack command with cargo'
	@echo 'make install        install both, and what tracers build against; takes PREFIX and DESTDIR'
	@echo 'make uninstall      remove them'
	@echo 'make deb            make Debian packages in build/; takes ARCH=arm64'
	@echo 'make demo           show whole stacks in a guest'
	@echo 'make test           run the linters, the host tests and the guest tests'
	@echo 'make test-all       run all tests, on every kernel and runtime'
	@echo 'make lint           run the linters; T=NAME picks some'
	@echo 'make guest-test     run the guest tests on KERNEL=stock, debug or 7.2; T=PATTERN picks some'
	@echo 'make debug-test     run those of the modules under KASAN and lockdep'
	@echo 'make vanilla-test   run them on a small, unpatched Linux 7.0'
	@echo 'make arm64-test     run them on arm64; KERNEL=16k has pages of 16 KiB'
	@echo 'make python-test    test the tool on the Pythons of conda-forge; needs micromamba'
	@echo 'make java-test      test the tool on the default Java of Debian'
	@echo 'make peer-test      test the tool with the Collector, systemd and the Firefox Profiler'
	@echo 'make install-test   test each way of installing'
	@echo 'make stress         run the long versions of the stress tests'
	@echo 'make fuzz           fuzz the walker, for an hour of CPU time a target; T=NAME picks some'
	@echo 'make bench          measure ustack beside its peers'
	@echo 'make bench-quick    measure a sample of each program, and fail if a target is missed'
	@echo 'make clean          remove build/'
