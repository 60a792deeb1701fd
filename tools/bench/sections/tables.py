# SPDX-License-Identifier: GPL-2.0
"""The memory of a whole file's compiled table, by the module's own code on this machine."""

import subprocess
from pathlib import Path

from bench import table, verdict

CRATE = Path(__file__).resolve().parents[2] / "testing/host"
LIBRARIES = Path("/usr/lib/x86_64-linux-gnu")
BYTES_A_ROW = 6


def run() -> None:
    files = {
        "libc": LIBRARIES / "libc.so.6",
        "python3": Path("/usr/bin/python3"),
        "libLLVM": max(LIBRARIES.glob("libLLVM.so.*")),
    }
    command = ("cargo", "run", "--quiet", "--locked", "--example", "tables")
    output = subprocess.check_output([*command, *map(str, files.values())], cwd=CRATE, text=True)

    table(
        ("", "rows", "bytes", "bytes a row", "target"),
        (
            (name, rows, size, f"{size / rows:.2f}", verdict(size / rows, BYTES_A_ROW))
            for name, line in zip(files, output.splitlines(), strict=True)
            for rows, size in [map(int, line.split())]
        ),
    )
