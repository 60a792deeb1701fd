# SPDX-License-Identifier: GPL-2.0
"""BPF programs of each type. The cases are in kfuncs.c."""

from tracer.cases import Cases


class Kfuncs(Cases, program="bpf/kfuncs"):
    pass
