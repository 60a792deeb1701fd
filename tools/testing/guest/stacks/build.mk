# SPDX-License-Identifier: GPL-2.0

include $(GUEST)/tracer/tracer.mk

STACKS := $(GUEST)/stacks
STACKS_OUT := $(OUT)/stacks

# The cases say how they are built: see case.py.
stacks_directive = $(subst $$@,$@,$(shell sed -n 's|^// $(1): ||p' $<))
stacks_cases = $(wildcard $(STACKS)/cases/*.$(1) $(STACKS)/cases/$(ARCH)/*.$(1))
define stacks_build_case
$(CC) -O2 -I$(STACKS)/cases -Iinclude/uapi -Itools/testing/modules -DCASE='"$*"' \
	-DLIBRARIES='"$(abspath $(STACKS_OUT))/relay-"' -o $@ $< $(call stacks_directive,flags)
$(patsubst objcopy,$(OBJCOPY),$(call stacks_directive,after))
endef
PROGRAMS += $(patsubst %.c,$(STACKS_OUT)/case-%,$(notdir $(call stacks_cases,c)))
$(STACKS_OUT)/case-%: $(STACKS)/cases/%.c $(call stacks_cases,h) $(STACKS)/frame.h
	$(stacks_build_case)
$(STACKS_OUT)/case-%: $(STACKS)/cases/$(ARCH)/%.c $(call stacks_cases,h) $(STACKS)/frame.h
	$(stacks_build_case)

PROGRAMS += $(STACKS_OUT)/relay-small.so $(STACKS_OUT)/relay-large.so
$(STACKS_OUT)/relay-%.so: $(STACKS)/programs/relay.S
	$(CC) -shared -DSIZE=$(if $(filter small,$*),8,104) -o $@ $<

# A stepped program's name lists the words that say how it is built.
STACKS_gcc := $(CC)
STACKS_clang := $(CLANG) -fno-integrated-as -DFRAME='__attribute__((weak))'
STACKS_O0 := -O0
STACKS_O2 := -O2
# The assembler warns of the realigned frame, which SFrame cannot express.
STACKS_sframe := -Wa,--gsframe,--no-warn
STACKS_debug := -g -fno-asynchronous-unwind-tables -fno-unwind-tables
STACKS_static := -static
STACKS_lld := -fuse-ld=lld
STACKS_mold := -fuse-ld=mold
STACKS_ibt := -no-pie -fcf-protection -Wl,-z,ibtplt
STACKS_signed := -mbranch-protection=bti+pac-ret+leaf
STACKS_omit := -fomit-frame-pointer
STACKS_bare := -fno-asynchronous-unwind-tables -fno-unwind-tables
STACKS_STEPPED_x86_64 := gcc-O2-static gcc-O2-ibt gcc-O2-mold
STACKS_STEPPED_arm64 := gcc-O2-signed clang-O2-signed-sframe gcc-O2-omit gcc-O2-bare clang-O2-bare
STACKS_STEPPED := $(foreach cc,gcc clang,$(foreach o,O0 O2,$(cc)-$(o) $(cc)-$(o)-sframe)) \
	clang-O2-lld gcc-O2-debug $(STACKS_STEPPED_$(ARCH))
PROGRAMS += $(STACKS_STEPPED:%=$(STACKS_OUT)/stepped-%)
$(STACKS_OUT)/stepped-%: $(STACKS)/programs/stepped.c $(STACKS)/frame.h
	$(foreach word,$(subst -, ,$*),$(STACKS_$(word))) -fno-builtin -Wl,-z,lazy -o $@ $<

PROGRAMS += $(if $(CROSS_COMPILE),,$(STACKS_OUT)/on_musl)
$(STACKS_OUT)/on_musl: $(STACKS)/programs/on_musl.c $(STACKS)/frame.h
	musl-gcc -O2 -o $@ $<

$(eval $(call tracer-program,stacks/coroutines))

PROGRAMS += $(addprefix $(STACKS_OUT)/,stepper stopper thread_start context_start throws words gopher)
$(STACKS_OUT)/stopper: STACKS_LIBS := -lunwind-ptrace -lunwind-generic
$(STACKS_OUT)/stopper: $(STACKS)/drivers/kernel_walk.c
$(addprefix $(STACKS_OUT)/,stepper phase_stepper stopper): $(STACKS_OUT)/%: $(STACKS)/drivers/%.c \
		$(STACKS)/drivers/walk.c $(wildcard $(STACKS)/drivers/*.h) include/uapi/linux/ustack.h
	$(CC) -O2 -Wall -Werror -Iinclude/uapi -o $@ $(filter %.c,$^) $(STACKS_LIBS)
$(STACKS_OUT)/%_start: $(STACKS)/programs/%_start.c
	$(CC) -O2 -o $@ $<
$(STACKS_OUT)/throws: $(STACKS)/programs/throws.cc
	$(CXX) -O2 -o $@ $<
$(STACKS_OUT)/words: $(STACKS)/programs/words.rs
	$(RUSTC) --edition 2021 -O -Dwarnings -o $@ $<
$(STACKS_OUT)/gopher: $(STACKS)/programs/gopher.go
	$(GO) build -ldflags=-compressdwarf=false -o $@ $<

STACKS_PHASES := phase_stepper go_phases-1.24 go_phases-1.26 lua_phases
PROGRAMS += $(if $(CROSS_COMPILE),,$(addprefix $(STACKS_OUT)/,$(STACKS_PHASES)))
$(STACKS_OUT)/go_phases-%: $(STACKS)/programs/go_phases.go
	PATH=/usr/lib/go-$*/bin:$$PATH GOTOOLCHAIN=local $(GO) build -ldflags=-w -o $@ $<
	go version $@ | grep -q 'go$*'
$(STACKS_OUT)/lua_phases: $(STACKS)/programs/lua_phases.c $(STACKS)/frame.h
	$(CC) -O2 -Wall -Werror -rdynamic -o $@ $< $$(pkg-config --cflags --libs luajit)

PROGRAMS += $(STACKS_OUT)/cgo $(STACKS_OUT)/move_text.so
$(STACKS_OUT)/cgo: $(STACKS)/programs/cgo.go
	CGO_ENABLED=1 $(GO) build -o $@ $<
$(STACKS_OUT)/move_text.so: $(STACKS)/programs/move_text.c
	$(CC) -O2 -fPIC -shared -o $@ $<

# hop-PLACE-KIND defines PLACE_KIND(), which can be unwound in one way only.
STACKS_pointer_hop := -DMETHOD=WITHOUT_TABLE -DHAS_FRAME_POINTER -fno-omit-frame-pointer $(STACKS_bare)
STACKS_sframe_hop := -DMETHOD=USTACK_METHOD_SFRAME -Wa,--gsframe
STACKS_eh_hop := -DMETHOD=USTACK_METHOD_EH_FRAME
stacks_hops = $(foreach kind,pointer sframe eh,$(STACKS_OUT)/hop-$(1)-$(kind).$(2))
.SECONDARY: $(foreach place,own linked loaded,$(call stacks_hops,$(place),o))
$(STACKS_OUT)/hop-%.o: $(STACKS)/programs/hop.c $(STACKS)/programs/hop.h
	$(CC) -O2 -fPIC -fomit-frame-pointer -Iinclude/uapi -DHOP=$(subst -,_,$*) \
		$(STACKS_$(lastword $(subst -, ,$*))_hop) -c -o $@ $<
	$(if $(findstring sframe,$*),$(OBJCOPY) -R .eh_frame $@)
$(STACKS_OUT)/hop-%.so: $(STACKS_OUT)/hop-%.o
	$(CC) -shared -Wl,-z,separate-code,-soname,$(@F) -o $@ $<

PROGRAMS += $(STACKS_OUT)/mixer-pie $(STACKS_OUT)/mixer-no-pie
PROGRAMS += $(call stacks_hops,linked,so) $(call stacks_hops,loaded,so)
$(STACKS_OUT)/mixer-%: $(STACKS)/drivers/mixer.c $(call stacks_hops,own,o) \
		$(call stacks_hops,linked,so) tools/testing/modules/ustack_test.h
	$(CC) -O2 -Wall -Werror -$* -rdynamic -Iinclude/uapi -Itools/testing/modules -o $@ \
		-Wl,--no-as-needed,-rpath,'$$ORIGIN' $(filter-out %.h,$^)
