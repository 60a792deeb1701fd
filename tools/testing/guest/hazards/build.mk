# SPDX-License-Identifier: GPL-2.0

include $(GUEST)/tracer/tracer.mk

$(foreach name,files hoard pointers races spite,$(eval $(call tracer-program,hazards/$(name))))
$(eval $(call tracer-program,hazards/fuse,hazards/fuse_server.c hazards/fuse_server.h))

$(OUT)/hazards/hoard: $(OUT)/hazards/unsorted.so
$(OUT)/hazards/unsorted.so: $(GUEST)/tracer/hop.c $(GUEST)/hazards/unsorted.S
	mkdir -p $(@D)
	gcc $(TRACER_FRAMES) -DFRAME=200 -fPIC -shared -nostdlib -s -Wl,--no-eh-frame-hdr -o $@ $^
