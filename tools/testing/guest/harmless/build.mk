# SPDX-License-Identifier: GPL-2.0

PROGRAMS += $(OUT)/harmless/sorter
$(OUT)/harmless/sorter: $(GUEST)/harmless/sorter.go
	$(GO) build -o $@ $<
