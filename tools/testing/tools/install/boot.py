# SPDX-License-Identifier: GPL-2.0
"""Boot another system than the toolchain root: boot.py ROOT IMAGE COMMAND..."""

import os
import sys
from pathlib import Path

from ustack_env import cli, guest, qemu


def main():
    system, image, *command = sys.argv[1:]
    os.chdir("/")
    view = guest.overlay(Path(system))
    guest.add_job(view, command, variables={}, shared=[])
    return qemu.run(qemu.Machine(Path(image), 2, icount=False, memory="2G", timeout=900), view)


cli.main(main)
