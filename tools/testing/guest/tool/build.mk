# SPDX-License-Identifier: GPL-2.0

TOOL_CFLAGS := -O2 -fno-optimize-sibling-calls -fno-ipa-icf -Wall -Werror -D_GNU_SOURCE

PROGRAMS += $(addprefix $(OUT)/tool/,busy waits names shop shop-static shop-linked shop-by-id) \
	$(addprefix $(OUT)/tool/,covered covered-static covered-debug $(if $(CROSS_COMPILE),,covered-32))

$(addprefix $(OUT)/tool/,busy waits names): $(OUT)/%: $(GUEST)/%.c $(GUEST)/tool/known.h
	$(CC) $(TOOL_CFLAGS) -g -o $@ $<

$(OUT)/tool/shop-static: LINKING := -static
$(OUT)/tool/shop-linked: LINKING := -Wl,--build-id=none
$(OUT)/tool/shop-by-id: LINKING := -Wl,--build-id=0xab0123456789
$(OUT)/tool/shop $(OUT)/tool/shop-static: $(GUEST)/tool/shop.cc $(GUEST)/tool/known.h
	$(CXX) $(TOOL_CFLAGS) -g $(LINKING) -o $@ $<

$(OUT)/tool/shop-linked $(OUT)/tool/shop-by-id: $(GUEST)/tool/shop.cc $(GUEST)/tool/known.h
	$(CXX) $(TOOL_CFLAGS) -g $(LINKING) -o $@ $<
	$(OBJCOPY) --only-keep-debug --compress-debug-sections $@ $@.debug
	$(OBJCOPY) --strip-all $(if $(findstring linked,$@),--add-gnu-debuglink=$@.debug) $@

COVERED := $(GUEST)/tool/covered.S
$(OUT)/tool/covered: $(COVERED)
	$(CC) -nostdlib -shared -Wa,--gsframe,--no-warn -o $@ $<
$(OUT)/tool/covered-static: $(COVERED)
	$(CC) -nostdlib -static -Wl,--no-eh-frame-hdr -o $@ $<
$(OUT)/tool/covered-32: $(GUEST)/tool/busy.c
	$(CC) -m32 $(TOOL_CFLAGS) -o $@ $<
$(OUT)/tool/covered-debug: $(GUEST)/tool/busy.c
	$(CC) -g -fno-asynchronous-unwind-tables -fno-unwind-tables $(TOOL_CFLAGS) -o $@ $<

TWINS := $(addprefix $(OUT)/tool/,apple melon)
PROGRAMS += $(TWINS)
$(TWINS): $(GUEST)/tool/twin.c $(GUEST)/tool/known.h
	$(CC) $(TOOL_CFLAGS) -DNAME=$(@F) -nostdlib -static -Wl,--eh-frame-hdr -o $@ $<

PROGRAMS += $(OUT)/tool/embedder $(OUT)/tool/libbounce.so
$(OUT)/tool/embedder: $(GUEST)/tool/python/embedder.c
	$(CC) $(TOOL_CFLAGS) -o $@ $<
$(OUT)/tool/libbounce.so: $(GUEST)/tool/python/bounce.c $(GUEST)/tool/known.h
	$(CC) $(TOOL_CFLAGS) -shared -fPIC -o $@ $<

# Stripped in the ways that test_sources.py names. served/ is what its debuginfod server has.
PROGRAMS += $(addprefix $(OUT)/tool/,shop-served shop-mini gopher-stripped)
$(OUT)/tool/shop-served: $(OUT)/tool/shop $(OUT)/tool/shop-static
	rm -rf $(@D)/served && mkdir $(@D)/served && cp $^ $(@D)/served
	cd $(@D)/served && dwz -m common -M /nowhere/common $(^F) && rm shop-static
	$(OBJCOPY) --only-keep-debug --compress-debug-sections=zstd $(@D)/served/shop
	$(STRIP) -o $@ $<
$(OUT)/tool/shop-mini: $(OUT)/tool/shop-static
	$(OBJCOPY) --only-keep-debug $< $@.symbols && $(STRIP) -g $@.symbols && xz -f -1 $@.symbols
	$(OBJCOPY) --strip-all --add-section .gnu_debugdata=$@.symbols.xz $< $@
$(OUT)/tool/gopher-stripped: $(GUEST)/tool/gopher.go
	$(GO) build -ldflags='-s -w' -o $@ $<

PROGRAMS += $(addprefix $(OUT)/tool/,obey server.pem client.pem)
$(OUT)/tool/obey: $(GUEST)/tool/obey.c $(GUEST)/tool/known.h
	$(CC) $(TOOL_CFLAGS) -g -o $@ $<

# Each is a key and a certificate that signs itself.
$(OUT)/tool/server.pem $(OUT)/tool/client.pem:
	openssl req -x509 -quiet -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -subj /CN=$(@F) \
		-not_before 20000101000000Z -not_after 21000101000000Z -keyout $@ -out $@ \
		-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE

# With glibc's allocator, linked in either way, and with jemalloc's, likewise.
# Debian's jemalloc cannot be installed for cross builds.
HEAPS := $(OUT)/tool/heap $(OUT)/tool/heap-static \
	$(if $(CROSS_COMPILE),,$(OUT)/tool/heap-jemalloc $(OUT)/tool/heap-built-in)
PROGRAMS += $(HEAPS) $(OUT)/tool/idler
$(OUT)/tool/heap-static: LINKING := -static
$(OUT)/tool/heap-jemalloc: LINKING := -ljemalloc
$(OUT)/tool/heap-built-in: LINKING := -l:libjemalloc_pic.a
$(HEAPS): $(GUEST)/tool/heap.cc $(GUEST)/tool/known.h
	$(CXX) $(TOOL_CFLAGS) -fno-builtin -Wno-use-after-free -Wno-maybe-uninitialized -o $@ $< $(LINKING)
$(OUT)/tool/idler: $(GUEST)/tool/idler.c $(GUEST)/tool/known.h
	$(CC) $(TOOL_CFLAGS) -o $@ $<

PROGRAMS += $(addprefix $(OUT)/tool/,server plugin-old.so plugin-new.so private_stacks.bpf.o)
$(OUT)/tool/server: $(GUEST)/tool/server.c $(GUEST)/tool/known.h
	$(CC) $(TOOL_CFLAGS) -fno-builtin -o $@ $<
$(OUT)/tool/plugin-old.so $(OUT)/tool/plugin-new.so: $(GUEST)/tool/plugin.c $(GUEST)/tool/known.h
	$(CC) $(TOOL_CFLAGS) $(if $(findstring new,$(@F)),-DIS_NEW) -fno-toplevel-reorder -shared -fPIC -o $@ $<
$(OUT)/tool/private_stacks.bpf.o: $(GUEST)/tool/private_stacks.bpf.c
	clang --target=bpf -O2 -g -Wall -Werror -idirafter /usr/include/$(MULTIARCH) -c -o $@ $<
