# SPDX-License-Identifier: GPL-2.0

# ustack.ko alone, without CONFIG_USTACK_MACHINE_CODE. Kbuild knows whether it is stale.
OPTIONS_MODULE := $(OUT)/options/ustack.ko
PROGRAMS += $(if $(CROSS_COMPILE),,$(OPTIONS_MODULE))
.PHONY: $(OPTIONS_MODULE)
$(OPTIONS_MODULE):
	$(MAKE) -C $(KDIR) M=$(CURDIR) MO=$(abspath $(@D)) CONFIG_USTACK_MACHINE_CODE=n \
		$(foreach module,PERF CALLCHAIN BPF SAMPLES,CONFIG_USTACK_$(module)=n)
