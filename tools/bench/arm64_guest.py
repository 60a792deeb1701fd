# SPDX-License-Identifier: GPL-2.0
"""The arm64 guest, with the programs that are sampled in it."""

import functools
import subprocess

from bench import OUT_ARM64, WITHOUT_TOOL, build
from guests import Guest
from ustack_env import arches, cache, foreign, packages


@functools.cache
def get() -> Guest:
    """Download and build what the arm64 guest needs."""
    build()
    subprocess.run(["tools/build", "--arch", "arm64"], check=True, env=WITHOUT_TOOL)
    names = packages.listed(foreign.LISTS / "bench.txt")
    more = cache.once(
        cache.entry("bench-arm64", sorted(names)),
        lambda folder: foreign._unpack(folder, arches.ARM64, names),
        gib=2,
    )
    make = ("make", "-s", "-f", "tools/bench/programs/Makefile", "arm64", f"ARM64_SYSTEM={more}")
    subprocess.run(make, check=True, env=WITHOUT_TOOL)
    return Guest("arm64", OUT_ARM64, foreign.system(arches.ARM64), more)
