# SPDX-License-Identifier: GPL-2.0

include $(GUEST)/tracer/tracer.mk

$(foreach name,allocations cache,$(eval $(call tracer-program,stress/$(name))))
$(foreach name,reload storm,\
	$(eval $(call tracer-program,stress/$(name),stress/workload.c stress/workload.h)))

# Each of its many threads has a shadow stack, so that is a small one.
PROGRAMS += $(OUT)/stress/sleepers
$(OUT)/stress/sleepers: $(GUEST)/stress/sleepers.c $(TRACER_SOURCES) $(TRACER_HEADERS)
	$(TRACER_LINK) -DSHADOW_DEPTH=32
