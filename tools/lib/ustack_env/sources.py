# SPDX-License-Identifier: GPL-2.0
"""The project's files, by language."""

import os
from pathlib import Path

from .cache import CHECKOUT

PRODUCTS = {".git", "build", "target", "__pycache__", ".mypy_cache", ".ruff_cache"}
INTERPRETERS = {b"python3": ".py", b"sh": ".sh", b"bash": ".sh"}


def _language(path: Path) -> str:
    with path.open("rb") as file:
        line = file.readline(80)
    words = line.replace(b"/", b" ").split() if line.startswith(b"#!") else []
    return next((INTERPRETERS[word] for word in words if word in INTERPRETERS), path.suffix)


def files(*suffixes: str) -> list[Path]:
    """Paths from the top of the checkout. A script counts as having its language's suffix."""
    found: list[Path] = []
    for folder, folders, names in os.walk(CHECKOUT):
        folders[:] = [name for name in folders if name not in PRODUCTS]
        found += (Path(folder, name) for name in names if name != ".git")
    return sorted(
        path.relative_to(CHECKOUT)
        for path in found
        if not path.is_symlink() and (not suffixes or _language(path) in suffixes)
    )


def crates() -> list[Path]:
    """The folder of each workspace that cargo builds."""
    return [CHECKOUT / path.parent for path in files(".lock") if path.name == "Cargo.lock"]
