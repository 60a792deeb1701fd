# SPDX-License-Identifier: GPL-2.0

include $(GUEST)/tracer/tracer.mk

AT_ONCE := callchain/at_once.c callchain/at_once.h

$(eval $(call tracer-program,callchain/walks,$(AT_ONCE)))
$(eval $(call tracer-program,callchain/early,$(AT_ONCE) hazards/fuse_server.c hazards/fuse_server.h))
$(eval $(call tracer-program,callchain/storm,$(AT_ONCE) stress/workload.c stress/workload.h))
$(foreach name,probed ready stack_room,$(eval $(call tracer-program,callchain/$(name),$(AT_ONCE))))

# The library of library.h. One build has a frame pointer, and the other leaves its register alone.
$(OUT)/callchain/ready: $(OUT)/callchain/framed.so $(OUT)/callchain/frameless.so
$(OUT)/callchain/framed.so: POINTER := -fno-omit-frame-pointer
$(OUT)/callchain/frameless.so: POINTER := -ffixed-$(if $(filter arm64,$(ARCH)),x29,rbp)
$(OUT)/callchain/framed.so $(OUT)/callchain/frameless.so: $(GUEST)/tracer/hop.c
	mkdir -p $(@D)
	$(CC) $(TRACER_FRAMES) $(POINTER) -DFRAME=200 -fPIC -shared -nostdlib -o $@ $<

PROGRAMS += $(OUT)/callchain/subject
$(OUT)/callchain/subject: $(GUEST)/callchain/subject.c $(OUT)/tracer/shadow.o
	mkdir -p $(@D)
	$(TRACER_LINK)
