// SPDX-License-Identifier: GPL-2.0
/* Prints a line for each loaded BPF program: its name, and 1 if its stack is per CPU. */
#include <linux/bpf.h>
#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>

char LICENSE[] SEC("license") = "GPL";

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct bpf_prog_aux {
	char name[16];
	_Bool jits_use_priv_stack;
};

struct bpf_prog {
	struct bpf_prog_aux *aux;
};

struct bpf_iter_meta {
	struct seq_file *seq;
};

struct bpf_iter__bpf_prog {
	struct bpf_iter_meta *meta;
	struct bpf_prog *prog;
};

#pragma clang attribute pop

SEC("iter/bpf_prog")
int list_stacks(struct bpf_iter__bpf_prog *ctx)
{
	struct bpf_prog *program = ctx->prog;

	if (program)
		BPF_SEQ_PRINTF(ctx->meta->seq, "%s %d\n", program->aux->name,
			       program->aux->jits_use_priv_stack);
	return 0;
}
