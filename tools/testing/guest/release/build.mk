# SPDX-License-Identifier: GPL-2.0
#
# The tracers in modules/ are built with the project's own modules, for each kernel.

include $(GUEST)/tracer/tracer.mk

RELEASED_UAPI := $(GUEST)/release/frozen/include/uapi

$(foreach name,bpf device,$(eval $(call tracer-program,release/$(name),release/frames.h)))
$(OUT)/release/bpf $(OUT)/release/device: private TRACER_CFLAGS := \
	$(subst -Iinclude/uapi,-I$(RELEASED_UAPI),$(TRACER_CFLAGS))
$(OUT)/release/bpf: $(OUT)/release/tracer.skel.h
$(OUT)/release/bpf: private TRACER_LINK += -isystem $(OUT)/release -lbpf

$(OUT)/release/tracer.bpf.o: $(GUEST)/release/tracer.bpf.c
	clang --target=bpf -mcpu=v3 -O2 -g -Wall -Werror -I$(RELEASED_UAPI) \
		-DSYSCALL_PREFIX='"__$(ARCH:x86_64=x64)_"' \
		-idirafter /usr/include/$(MULTIARCH) -c -o $@ $<

$(OUT)/release/tracer.skel.h: $(OUT)/release/tracer.bpf.o
	bpftool gen skeleton $< name tracer >$@
