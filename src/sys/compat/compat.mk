# SPDX-License-Identifier: GPL-2.0
#
# Chooses the stand-ins in this folder that the kernel needs.

ifeq ($(VERSION).$(PATCHLEVEL),7.2)
ustack-y += src/sys/compat/srcu.o
RUSTFLAGS_src/ustack_core.o += --cfg ustack_own_srcu
endif
