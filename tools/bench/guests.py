# SPDX-License-Identifier: GPL-2.0
"""Where a guest finds the programs that are sampled in it."""

import shlex
from dataclasses import dataclass
from pathlib import Path

from bench import OUT


@dataclass(frozen=True)
class Guest:
    arch: str
    # Where programs/Makefile has put the benchmark's programs.
    out: str
    # The guest's root folder, as the host sees it.
    system: Path = Path("/")
    # Unpacked packages that are laid under that.
    more: Path = Path("/run/empty")

    @property
    def mounts(self) -> str:
        """Shell commands that put an overlay on each folder that programs search.

        virtiofs asks the host each time that a name is missing, and an overlay remembers. perf has
        work to do at each such wait, which would raise every row alike and so flatter the ratios.
        """
        return f"""
mkdir /run/empty
for folder in /etc /usr/bin /usr/include /usr/lib /usr/libexec /usr/share; do
    more={shlex.quote(str(self.more))}$folder
    [ -d "$more" ] || more=/run/empty
    mount -t overlay -o "lowerdir=$folder:$more" overlay $folder
done
# No package's script has run to link Java's commands, in a system that was only unpacked.
PATH=$PATH:/usr/lib/jvm/default-java/bin
"""


NATIVE = Guest("x86_64", OUT)
