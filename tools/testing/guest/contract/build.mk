# SPDX-License-Identifier: GPL-2.0

include $(GUEST)/tracer/tracer.mk

$(foreach name,cancel lifetime options refusals requests,\
	$(eval $(call tracer-program,contract/$(name))))
