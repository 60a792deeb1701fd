# SPDX-License-Identifier: GPL-2.0
"""Names for the addresses of a process whose files are all position-independent."""

import bisect
import functools
import re
import subprocess
from pathlib import Path

DEBUG_FILES = Path("/usr/lib/debug")


def plain(symbol: str) -> str:
    """A symbol without its version, or the suffix that a compiler gives a clone."""
    return re.split(r"[@.]", symbol)[0]


def _debug_file(file: str) -> Path | None:
    notes = subprocess.run(["readelf", "--notes", "-wN", file], capture_output=True, text=True)
    found = re.search(r"Build ID: (..)(\w+)", notes.stdout)
    path = DEBUG_FILES / f".build-id/{found[1]}/{found[2]}.debug" if found else None
    return path if path and path.exists() else None


@functools.cache
def _symbols(file: str) -> list[tuple[int, int, str]]:
    """Start, size and name, in order. A stripped file has only its dynamic ones."""
    for table in ([str(_debug_file(file) or file)], ["--dynamic", file]):
        command = ["nm", "--numeric-sort", "--print-size", "--defined-only", *table]
        lines = subprocess.run(command, capture_output=True, text=True).stdout.splitlines()
        if rows := [row for row in map(str.split, lines) if len(row) == 4]:
            return [(int(r[0], 16), int(r[1], 16), plain(r[3])) for r in rows]
    return []


class Names:
    """Takes a process's mappings as they are now."""

    def __init__(self, pid: int) -> None:
        self.files: dict[str, range] = {}
        for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
            span, *_, file = line.split(maxsplit=5)
            if file.startswith(("/", "[")):
                start, end = (int(address, 16) for address in span.split("-"))
                self.files[file] = range(self.files.get(file, range(start, end)).start, end)

    def find(self, address: int) -> tuple[str, str]:
        """The function and the file."""
        for file, span in self.files.items():
            if address in span:
                symbols, offset = _symbols(file), address - span.start
                after = bisect.bisect(symbols, offset, key=lambda symbol: symbol[0])
                start, size, name = symbols[after - 1] if after else (0, 0, "")
                return name if offset < start + size else "(no symbol)", Path(file).name
        return f"{address:#x}", "(no file)"
