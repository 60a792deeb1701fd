# SPDX-License-Identifier: GPL-2.0

include $(GUEST)/tracer/tracer.mk

HAZARDS_FUSE := hazards/fuse_server.c hazards/fuse_server.h
HAZARDS_MOUNTS := hazards/mounts.c hazards/mounts.h
HAZARDS_WALK := asleep/walk.c asleep/walk.h

$(foreach name,files hoard own_lock pointers races spite,\
	$(eval $(call tracer-program,hazards/$(name))))
$(eval $(call tracer-program,hazards/failures,$(HAZARDS_MOUNTS)))
$(eval $(call tracer-program,hazards/fuse,$(HAZARDS_FUSE)))
$(eval $(call tracer-program,hazards/guarded,$(HAZARDS_WALK)))
$(eval $(call tracer-program,hazards/identity,$(HAZARDS_MOUNTS)))
$(eval $(call tracer-program,hazards/storage,$(HAZARDS_FUSE) $(HAZARDS_MOUNTS) $(HAZARDS_WALK)))

# The index of the first nearly fills the smallest cache. That of the second does not fit.
$(OUT)/hazards/hoard: $(OUT)/hazards/unsorted.so
$(OUT)/hazards/failures: $(OUT)/hazards/oversized.so
$(OUT)/hazards/unsorted.so: FUNCTIONS := 10000
$(OUT)/hazards/oversized.so: FUNCTIONS := 60000
$(OUT)/hazards/unsorted.so $(OUT)/hazards/oversized.so: $(GUEST)/tracer/hop.c $(GUEST)/hazards/unsorted.S
	mkdir -p $(@D)
	$(CC) $(TRACER_FRAMES) -DFRAME=200 -DFUNCTIONS=$(FUNCTIONS) -fPIC -shared -nostdlib -s \
		-Wl,--no-eh-frame-hdr -o $@ $^

# Images with one build of the library as library.so. Those of one kind differ in nothing else.
HAZARDS_IMAGES := $(foreach kind,squashfs erofs,narrow.$(kind) wide.$(kind)) narrow.ext4
$(OUT)/hazards/identity $(OUT)/hazards/storage: $(addprefix $(OUT)/hazards/,$(HAZARDS_IMAGES))

.PRECIOUS: $(OUT)/hazards/%/library.so
$(OUT)/hazards/%/library.so: $(OUT)/tracer/%.so
	install -D $< $@

$(OUT)/hazards/%.squashfs: $(OUT)/hazards/%/library.so
	mksquashfs $(<D) $@ -quiet -no-progress -noappend -all-time 0 -no-fragments \
		-b $(if $(CROSS_COMPILE),16384,4096)

$(OUT)/hazards/%.erofs: $(OUT)/hazards/%/library.so
	mkfs.erofs --quiet -T0 -Uclear -Enoinline_data $@ $(<D)

$(OUT)/hazards/%.ext4: $(OUT)/hazards/%/library.so
	rm -f $@
	mkfs.ext4 -q -b 4096 -O ^has_journal -d $(<D) $@ 1M >/dev/null
