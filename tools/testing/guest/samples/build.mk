# SPDX-License-Identifier: GPL-2.0

include $(GUEST)/tracer/tracer.mk

PROGRAMS += $(OUT)/samples/subject
$(OUT)/samples/subject: $(GUEST)/samples/subject.c $(OUT)/tracer/shadow.o $(OUT)/tracer/assembly.o
	$(TRACER_LINK)
