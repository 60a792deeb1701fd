# SPDX-License-Identifier: GPL-2.0
#
# Builds the programs that guest tests run, from the top of the checkout and
# outside the guest, where compiling is many times faster. Each folder's
# build.mk adds its targets, under $(OUT), to PROGRAMS.

GUEST := tools/testing/guest
OUT := build/testing
DIRS := $(notdir $(patsubst %/build.mk,%,$(wildcard $(GUEST)/*/build.mk)))
PROGRAMS :=

.DEFAULT_GOAL := programs
.DELETE_ON_ERROR:
.PHONY: programs

$(shell mkdir -p $(addprefix $(OUT)/,$(DIRS)))
include $(DIRS:%=$(GUEST)/%/build.mk)

programs: $(PROGRAMS)
