# SPDX-License-Identifier: GPL-2.0
#
# make [O=FOLDER] [USTACK=FOLDER]: needs clang, bpftool and libbpf.

O ?= .
USTACK ?= ../..
CLANG ?= clang
BPFTOOL ?= bpftool
CFLAGS ?= -O2 -Wall

INCLUDES := -I$(USTACK)/include/uapi -I$(O)

.DELETE_ON_ERROR:

$(O)/opens: opens.c opens.h $(O)/opens.skel.h
	$(CC) $(CFLAGS) $(INCLUDES) -o $@ $< -lbpf

$(O)/opens.skel.h: $(O)/opens.bpf.o
	$(BPFTOOL) gen skeleton $< name opens >$@

$(O)/opens.bpf.o: opens.bpf.c opens.h
	$(CLANG) --target=bpf -O2 -g -Wall $(INCLUDES) \
		-idirafter /usr/include/$(shell $(CC) -print-multiarch) -c -o $@ $<
