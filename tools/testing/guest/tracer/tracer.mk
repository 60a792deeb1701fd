# SPDX-License-Identifier: GPL-2.0
#
# What programs that act as tracers share. Their frames are found by .eh_frame,
# and the shadow stack needs every call to stay a call.

ifndef TRACER_FRAMES

TRACER_FRAMES := -O1 -fomit-frame-pointer -fno-inline -fno-optimize-sibling-calls \
	-finstrument-functions -finstrument-functions-exclude-file-list=/usr/include
TRACER_CFLAGS := $(TRACER_FRAMES) -Wall -Wextra -Wno-unused-parameter -Werror -D_GNU_SOURCE \
	-Iinclude/uapi -Itools/testing/modules -I$(GUEST)/tracer
TRACER_HEADERS := $(wildcard $(GUEST)/tracer/*.h) tools/testing/modules/ustack_test.h \
	include/uapi/linux/ustack.h $(GUEST)/tracer/tracer.mk
TRACER_SOURCES := $(addprefix $(GUEST)/tracer/,check.c library.c perf.c shadow.c system.c tracer.c)
TRACER_OBJECTS := $(TRACER_SOURCES:$(GUEST)/%.c=$(OUT)/%.o) $(OUT)/tracer/assembly.o
TRACER_LIBRARIES := $(OUT)/tracer/narrow.so $(OUT)/tracer/wide.so
TRACER_LINK = $(CC) $(TRACER_CFLAGS) -static-libgcc -rdynamic -Wl,-z,now,--build-id \
	-o $@ $(filter %.c %.S %.o,$^)

$(OUT)/tracer/%.o: $(GUEST)/tracer/%.c $(TRACER_HEADERS)
	mkdir -p $(@D)
	$(CC) $(TRACER_CFLAGS) -c -o $@ $<

$(OUT)/tracer/%.o: $(GUEST)/tracer/$(ARCH)/%.S $(GUEST)/tracer/expressions.S
	mkdir -p $(@D)
	$(CC) -c -o $@ $<

# A fault on code reads ahead in its segment, so tables that are to stay evicted need their own.
$(OUT)/tracer/narrow.so: FRAME := 200
$(OUT)/tracer/wide.so: FRAME := 600
$(TRACER_LIBRARIES): $(GUEST)/tracer/hop.c $(GUEST)/tracer/tracer.mk
	mkdir -p $(@D)
	$(CC) $(TRACER_FRAMES) -DFRAME=$(FRAME) -Wa,--gsframe -fPIC -shared -nostdlib -s \
		-Wl,-z,separate-code,--build-id=0x600dc0de600dc0de -o $@ $<

# A program of cases, from the C file of its name and whatever else it is given.
define tracer-program
PROGRAMS += $(OUT)/$(1)
$(OUT)/$(1): $(GUEST)/$(1).c $(addprefix $(GUEST)/,$(2)) $(TRACER_OBJECTS) $(TRACER_LIBRARIES)
	$$(TRACER_LINK)
endef

endif
