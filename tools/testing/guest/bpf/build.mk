# SPDX-License-Identifier: GPL-2.0

include $(GUEST)/tracer/tracer.mk

BPF_HEADERS := $(GUEST)/bpf/probes.h $(wildcard include/uapi/linux/*.h)

$(OUT)/bpf/probes.bpf.o $(OUT)/bpf/stackid.bpf.o: $(OUT)/bpf/%.o: $(GUEST)/bpf/%.c $(BPF_HEADERS)
	clang --target=bpf -mcpu=v3 -O2 -g -Wall -Werror -Iinclude/uapi \
		-DSYSCALL_PREFIX='"__$(ARCH:x86_64=x64)_"' \
		-idirafter /usr/include/$(MULTIARCH) -c -o $@ $<

$(OUT)/bpf/%.skel.h: $(OUT)/bpf/%.bpf.o
	bpftool gen skeleton $< name $* >$@

$(foreach name,kfuncs deepest helpers,$(eval $(call tracer-program,bpf/$(name),bpf/attach.c)))
$(addprefix $(OUT)/bpf/,kfuncs deepest helpers): $(OUT)/bpf/probes.skel.h $(GUEST)/bpf/attach.h
$(OUT)/bpf/kfuncs: $(GUEST)/hazards/fuse_server.c $(GUEST)/hazards/fuse_server.h
$(eval $(call tracer-program,bpf/stackid))
$(OUT)/bpf/stackid: $(OUT)/bpf/stackid.skel.h
$(addprefix $(OUT)/bpf/,kfuncs deepest helpers stackid): private TRACER_LINK += -isystem $(OUT)/bpf -lbpf

PROGRAMS += $(OUT)/bpf/opens $(OUT)/bpf/opener
$(OUT)/bpf/opens: $(wildcard samples/bpf/*) $(BPF_HEADERS)
	$(MAKE) -B -C samples/bpf CC=$(CC) O=$(abspath $(@D)) CFLAGS="-O2 -Wall -Werror"

$(OUT)/bpf/opener: $(GUEST)/bpf/opener.c
	$(CC) -O1 -fno-inline -Wall -Werror -Wl,--build-id -o $@ $<
