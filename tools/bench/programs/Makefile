# SPDX-License-Identifier: GPL-2.0
#
# Run from the top of the checkout.

SRC := tools/bench/programs
OUT := build/bench
PROGRAMS := allocating varied traced untraced sampled descends hostile
PLUGINS := accesses.so instructions.so
SOURCES := $(foreach cc,gcc clang,$(cc)-stepped.i $(cc)-signal.i)
LIBRARIES := plain sframe pointers large huge large_unindexed huge_unindexed

.DELETE_ON_ERROR:
.SECONDARY:
.PHONY: all module arm64

all: module $(addprefix $(OUT)/,$(PROGRAMS) exits concordance $(PLUGINS) $(SOURCES) $(LIBRARIES:%=%-0.so))
$(shell mkdir -p $(OUT)/module)

module:
	$(MAKE) -C $(KDIR) M=$(CURDIR)/tools/bench/module MO=$(CURDIR)/$(OUT)/module \
		KBUILD_EXTRA_SYMBOLS=$(CURDIR)/build/stock/Module.symvers

$(PROGRAMS:%=$(OUT)/%): $(OUT)/%: $(SRC)/%.c $(wildcard $(SRC)/*.h) tools/bench/module/bench.h
	gcc -O2 -Wall -Werror -fno-omit-frame-pointer -Iinclude/uapi -o $@ $(filter %.c %.S,$^)
$(OUT)/hostile: $(SRC)/hostile_frames.S
$(PLUGINS:%=$(OUT)/%): $(OUT)/%.so: $(SRC)/%.c $(SRC)/plugin.h
	gcc -O2 -Wall -Werror -shared -fPIC -o $@ $<
$(OUT)/exits: $(SRC)/exits.S
	gcc -nostdlib -static -o $@ $<
$(OUT)/concordance: $(SRC)/concordance.c
	musl-gcc -O2 -Wall -Werror -static -o $@ $<

# ARM64_SYSTEM is the folder with the packages of tools/packages/foreign/bench.txt.
ARM64_MUSL = $(ARM64_SYSTEM)/usr/lib/aarch64-linux-musl
arm64: $(addprefix $(OUT)-arm64/,sampled descends concordance)
$(OUT)-arm64/%: $(SRC)/%.c $(SRC)/plugin.h
	mkdir -p $(@D)
	aarch64-linux-gnu-gcc -O2 -Wall -Werror -fno-omit-frame-pointer -o $@ $<
$(OUT)-arm64/concordance: $(SRC)/concordance.c
	mkdir -p $(@D)
	sed -E 's,/usr/(lib|include)/aarch64-linux-musl,$(ARM64_SYSTEM)&,g' \
		$(ARM64_MUSL)/musl-gcc.specs >$@.specs
	aarch64-linux-gnu-gcc -specs $@.specs -O2 -Wall -Werror -static -o $@ $<

# What the compilers compile while they are sampled.
STACKS := tools/testing/guest/stacks
$(OUT)/%-stepped.i: $(STACKS)/programs/stepped.c
	$* -O2 -E -o $@ $<
$(OUT)/%-signal.i: $(STACKS)/cases/signal.c
	$* -O2 -E -DCASE='""' -o $@ $<

FLAGS_sframe := -Wa,--gsframe
FLAGS_pointers := -fno-omit-frame-pointer
$(OUT)/links.h:
	seq -f 'LINK(%g)' 0 255 >$@
$(OUT)/chain-%.o: $(SRC)/chain.c $(SRC)/chain.h $(OUT)/links.h
	gcc -O2 -fPIC -I$(OUT) $(FLAGS_$*) -c -o $@ $<
$(OUT)/padding-%.o: $(SRC)/padding.S
	gcc -DFUNCTIONS=$* -c -o $@ $<

$(OUT)/plain-0.so: $(OUT)/chain-plain.o
$(OUT)/sframe-0.so: $(OUT)/chain-sframe.o
$(OUT)/pointers-0.so: $(OUT)/chain-pointers.o
$(OUT)/large-0.so $(OUT)/large_unindexed-0.so: $(OUT)/padding-4000.o $(OUT)/chain-plain.o
$(OUT)/huge-0.so $(OUT)/huge_unindexed-0.so: $(OUT)/padding-40000.o $(OUT)/chain-plain.o
$(OUT)/%-0.so:
	for n in 3 2 1 0; do \
		gcc -shared -Wl,-soname,$*-$$n.so $(if $(findstring unindexed,$*),-Xlinker --no-eh-frame-hdr) \
			-o $(OUT)/$*-$$n.so $^ || exit; \
	done
