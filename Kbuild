# SPDX-License-Identifier: GPL-2.0

# Outside a kernel tree nothing reads Kconfig. The command line overrides these.
ifneq ($(KBUILD_EXTMOD),)
CONFIG_USTACK := m
CONFIG_USTACK_EH_FRAME := y
CONFIG_USTACK_MACHINE_CODE := y
CONFIG_USTACK_CALLCHAIN := $(if $(and $(CONFIG_DYNAMIC_FTRACE_WITH_ARGS),$(CONFIG_PERF_EVENTS)),m)
CONFIG_USTACK_PERF := $(if $(CONFIG_UNWIND_USER),$(CONFIG_USTACK_CALLCHAIN))
CONFIG_USTACK_BPF := $(if $(and $(CONFIG_BPF_EVENTS),$(CONFIG_DEBUG_INFO_BTF_MODULES)),m)
CONFIG_USTACK_SAMPLES := $(if $(CONFIG_DEBUG_FS),m)
export CONFIG_USTACK CONFIG_USTACK_PERF CONFIG_USTACK_CALLCHAIN CONFIG_USTACK_BPF CONFIG_USTACK_SAMPLES

rustflags-$(CONFIG_USTACK_EH_FRAME) += --cfg CONFIG_USTACK_EH_FRAME
rustflags-$(CONFIG_USTACK_MACHINE_CODE) += --cfg CONFIG_USTACK_MACHINE_CODE
endif

subdir-ccflags-y += -I$(src)/include -I$(src)/include/uapi

obj-$(CONFIG_USTACK) += ustack.o

ustack-y := src/ustack_core.o
ustack-y += $(addprefix src/sys/,exports.o file.o hooks.o interrupt.o lockless.o mm.o)
ustack-y += $(addprefix src/sys/,services.o task.o)
ustack-y += src/sys/arch/$(SRCARCH).o
include $(src)/src/sys/compat/compat.mk

# The kernel's scheme spells out generic arguments. Tools that read /proc/kallsyms,
# such as libbpf-tools, crash on a name of more than 255 bytes.
RUSTFLAGS_src/ustack_core.o += -Zunstable-options -Csymbol-mangling-version=legacy

# Debian patches its kernels to export task_work_add(). kernel.org does not.
ifneq ($(KBUILD_EXTMOD),)
ustack-task-work := $(shell grep -sw task_work_add $(objtree)/Module.symvers)
else
ustack-task-work := $(shell grep -s '^EXPORT_SYMBOL.*(task_work_add)' $(srctree)/kernel/task_work.c)
endif

ifneq ($(ustack-task-work),)
RUSTFLAGS_src/ustack_core.o += --cfg ustack_task_work
CFLAGS_src/sys/services.o += -DUSTACK_CAN_DEFER
else ifdef need-modorder
$(info ustack: this kernel does not export task_work_add, so deferred requests will return -ENOSYS; all else works)
endif

obj-$(CONFIG_USTACK_PERF) += src/perf/
obj-$(CONFIG_USTACK_CALLCHAIN) += src/callchain/
obj-$(CONFIG_USTACK_BPF) += src/bpf/
obj-$(CONFIG_USTACK_SAMPLES) += samples/
obj-$(CONFIG_USTACK_TEST) += tools/testing/modules/
# The first release had no other way to name the tracer functions than the kernel's own.
ifdef CONFIG_UNWIND_USER
obj-$(CONFIG_USTACK_TEST) += tools/testing/guest/release/modules/
endif

# Rust sees src/sys/glue.h through bindgen, and all else through kernel::bindings.
ustack-bindings := src/sys/bindings_generated.rs
ustack-bindgen-cflags = \
	--target=$(subst arm64,aarch64,$(SRCARCH:x86=x86_64))-linux-gnu \
	$(filter -I% -D% -std=% -nostdinc -fms-% -Wp%,$(c_flags)) -w -DMODULE -D__BINDGEN__ \
	$(foreach header,compiler-version kconfig compiler_types, \
		-include $(srctree)/include/linux/$(header).h)

quiet_cmd_ustack_bindgen = BINDGEN $@
      cmd_ustack_bindgen = $(BINDGEN) $< -o $@ --use-core --ctypes-prefix ffi \
	--rust-target 1.82 --no-layout-tests --no-recursive-allowlist --no-doc-comments \
	--formatter none --no-prepend-enum-name --with-derive-default \
	--allowlist-function 'ustack_glue_.*' --allowlist-type 'ustack_.*' \
	--allowlist-type unwind_stacktrace --allowlist-var '(ustack|USTACK)_.*|UNWIND_USED' \
	-- $(ustack-bindgen-cflags)

$(obj)/$(ustack-bindings): $(src)/src/sys/glue.h FORCE
	$(call if_changed_dep,ustack_bindgen)

# The C preprocessor expands the kernel's assembly macros for Rust.
ustack-load := $(if $(CONFIG_X86_64),src/sys/arch/x86_load.rs)

targets += $(ustack-bindings) $(ustack-load)

$(obj)/src/ustack_core.o: $(addprefix $(obj)/,$(ustack-bindings) $(ustack-load))
$(obj)/src/ustack_core.o: export USTACK_LOAD = $(abspath $(obj)/$(ustack-load))
$(obj)/src/ustack_core.o: export USTACK_BINDINGS = $(abspath $(obj)/$(ustack-bindings))
