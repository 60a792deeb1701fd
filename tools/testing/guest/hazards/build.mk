# SPDX-License-Identifier: GPL-2.0

include $(GUEST)/tracer/tracer.mk

$(foreach name,files pointers races spite,$(eval $(call tracer-program,hazards/$(name))))
$(eval $(call tracer-program,hazards/fuse,hazards/fuse_server.c hazards/fuse_server.h))
