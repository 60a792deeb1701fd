# SPDX-License-Identifier: GPL-2.0
"""The toolchain root, the kernels and the guest behind tools/env and tools/vm.

Only `root` runs on the host, with its Python 3.11 or later. It ends by starting
the program again inside the root, where everything else runs.
"""
