# SPDX-License-Identifier: GPL-2.0
#
# Links the ustack crate into a Rust module. In that module's Kbuild file:
#
#	include $(USTACK)/rust/ustack.mk
#	obj-m += tracer.o
#	tracer-y := main.o $(call ustack-crate,main.o)
#
# The argument lists the objects that say "use ustack". The call expands to the
# crate's own object.

ustack-crate-dir := $(dir $(lastword $(MAKEFILE_LIST)))

RUSTFLAGS_ustack_crate.o := --emit=metadata=$(obj)/libustack.rmeta
clean-files += libustack.rmeta

$(obj)/ustack_crate.o: $(ustack-crate-dir)ustack.rs FORCE
	+$(call if_changed_rule,rustc_o_rs)

define ustack-crate-user
RUSTFLAGS_$(1) += --extern ustack=$(obj)/libustack.rmeta
$(obj)/$(1): $(obj)/ustack_crate.o
endef

ustack-crate = $(foreach user,$(1),$(eval $(call ustack-crate-user,$(user))))ustack_crate.o
