# SPDX-License-Identifier: GPL-2.0
"""Where things are kept, and how several checkouts share them."""

import fcntl
import hashlib
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from .steps import Failure, say

CHECKOUT = Path(__file__).resolve().parents[3]
BUILD = CHECKOUT / "build"
CACHE = Path(
    os.environ.get("USTACK_CACHE")
    or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ustack"
).resolve()

GIB = 1 << 30


def entry(name: str, *recipe: object) -> Path:
    """The place in the cache of what `recipe` makes."""
    return CACHE / f"{name}-{hashlib.sha256(repr(recipe).encode()).hexdigest()[:10]}"


@contextmanager
def lock(path: Path) -> Iterator[None]:
    """Keep other processes that lock `path` waiting."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(f"{path}.lock", "w") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            say(f"waiting for another process that is making {path}")
            fcntl.flock(file, fcntl.LOCK_EX)
        yield


def need_space(gib: float) -> None:
    """Fail now if the cache's disk cannot take `gib` more."""
    free = shutil.disk_usage(CACHE).free / GIB
    if free < gib:
        raise Failure(
            f"not enough disk space in {CACHE}: {gib:g} GiB needed, {free:.1f} GiB free;"
            " free some, or set USTACK_CACHE"
        )


def is_made(path: Path) -> bool:
    """Whether `once` has finished `path`."""
    return (path / ".made").exists()


def once(path: Path, make: Callable[[Path], None], gib: float, resume: bool = False) -> Path:
    """Have `make` fill the folder `path`, unless that was done before.

    What an interrupted attempt left is removed first, unless `make` can resume.
    """
    if not is_made(path):
        with lock(path):
            if not is_made(path):
                if path.exists() and not resume:
                    shutil.rmtree(path)
                need_space(gib)
                path.mkdir(exist_ok=True)
                make(path)
                (path / ".made").touch()
    return path
