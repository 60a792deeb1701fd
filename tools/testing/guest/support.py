# SPDX-License-Identifier: GPL-2.0
"""What guest tests share: modules, programs, and which run this is."""

import ctypes
import enum
import errno
import os
import re
import subprocess
import tempfile
import time
import unittest
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")

CHECKOUT = Path(__file__).resolve().parents[3]
KERNEL = os.environ.get("USTACK_KERNEL", "")
ARCH = os.environ.get("USTACK_ARCH", "x86_64")
PROGRAMS = CHECKOUT / ("build/testing" if ARCH == "x86_64" else f"build/testing-{ARCH}")
DEBUG = KERNEL == "debug"
STRESS = os.environ.get("USTACK_STRESS") == "1"

debug_only = unittest.skipUnless(DEBUG, "needs the debug kernel")
stock_only = unittest.skipIf(DEBUG, "needs a kernel without KASAN")
debian_only = unittest.skipIf(DEBUG or KERNEL == "vanilla", "needs Debian's kernel")
SERIES = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))
needs_7_3 = unittest.skipIf(SERIES < (7, 3), "needs Linux 7.3")
x86_only = unittest.skipUnless(ARCH == "x86_64", "needs x86-64")
arm64_only = unittest.skipUnless(ARCH == "arm64", "needs arm64")
# A guest of another architecture has no compilers, and none of pip's programs.
needs_toolchain = unittest.skipUnless(ARCH == "x86_64", "needs the toolchain root's programs")
# kernel.org's kernels do not export task_work_add().
DEFERRED = KERNEL != "vanilla"
needs_deferred = unittest.skipUnless(DEFERRED, "needs deferred requests")
no_deferred_only = unittest.skipIf(DEFERRED, "needs a kernel without deferred requests")
if not DEFERRED:
    os.environ["USTACK_NO_DEFERRED"] = "1"
# arm64 has no CONFIG_UNWIND_USER, and so no ustack_perf.ko.
PERF_BRIDGE = ARCH == "x86_64"
needs_perf_bridge = unittest.skipUnless(PERF_BRIDGE, "needs CONFIG_UNWIND_USER")
stress_only = unittest.skipUnless(STRESS, "part of make stress")

SYS_DELETE_MODULE = {"x86_64": 176, "arm64": 106}[ARCH]


class Turn(enum.Enum):
    """When a test runs. Each of these marks a test, or the other tests of a class."""

    ALONE = enum.auto()
    SHARED = enum.auto()
    LAST = enum.auto()

    def __call__(self, test: T) -> T:
        test.turn = self  # type: ignore[attr-defined]
        return test


alone, last = Turn.ALONE, Turn.LAST
# Beside another such test, with the modules loaded for both. It may not unload them, set their
# parameters, read their counters or record the whole machine.
shared = Turn.SHARED


def scale(quick: T, long: T) -> T:
    """`long` under make stress, else `quick`."""
    return long if STRESS else quick


def timeout(seconds: float) -> Callable[[T], T]:
    """Give a test, or each test of a class, another time limit."""

    def mark(test: T) -> T:
        test.timeout_seconds = seconds  # type: ignore[attr-defined]
        return test

    return mark


def program(name: str) -> Path:
    """A program that make test-programs built, such as "stacks/signal"."""
    path = PROGRAMS / name
    if not path.exists():
        raise FileNotFoundError(f"{path} is missing: run make test-programs")
    return path


def run(*command: object) -> str:
    """Run a command that must succeed, and return its standard output."""
    words = [str(word) for word in command]
    done = subprocess.run(words, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise AssertionError(
            f"{' '.join(words)}: status {done.returncode}\n{done.stdout}{done.stderr}"
        )
    return done.stdout


def wait_for(condition: Callable[[], T], what: str = "a condition", seconds: float = 120) -> T:
    """Poll until `condition` returns something true, and return that."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {seconds:g} s for {what}")
        time.sleep(0.05)
    return value


def module_path(name: str) -> Path:
    """The file of one of the project's modules."""
    return Path(run("modinfo", "-n", name).strip())


def is_loaded(name: str) -> bool:
    """Whether a module is in the kernel."""
    return Path("/sys/module", name.replace("-", "_"), "initstate").exists()


def load(name: str, **parameters: object) -> None:
    """Load a module and those that it needs, unless it is loaded."""
    if not is_loaded(name):
        run("modprobe", name, *(f"{key}={value}" for key, value in parameters.items()))


def _try_unload(name: str) -> bool:
    """What rmmod does, which takes half a second to start on the debug kernel."""
    libc = ctypes.CDLL(None, use_errno=True)
    failed = libc.syscall(SYS_DELETE_MODULE, name.replace("-", "_").encode(), os.O_NONBLOCK)
    return not failed or ctypes.get_errno() == errno.ENOENT


def unload(name: str) -> None:
    """Unload a module if it is loaded, trying again while it is busy."""
    wait_for(lambda: _try_unload(name), f"{name} to unload")


def loaded_modules() -> list[str]:
    """Newest first."""
    return [line.split()[0] for line in Path("/proc/modules").read_text().splitlines()]


def unload_ours(but: Collection[str] = ()) -> None:
    """Unload the project's modules."""
    for name in loaded_modules():
        if "ustack" in name and name not in but:
            unload(name)


@contextmanager
def loaded(*names: str, **parameters: object) -> Iterator[None]:
    """Have modules loaded, the last with `parameters`. Any of ours that come meanwhile go after."""
    before = loaded_modules()
    try:
        for name in names:
            load(name, **(parameters if name == names[-1] else {}))
        yield
    finally:
        unload_ours(but=before)


@contextmanager
def ext4_image(journal: bool = False) -> Iterator[str]:
    """The path of a file that holds a small, empty ext4 filesystem."""
    feature = "has_journal" if journal else "^has_journal"
    with tempfile.NamedTemporaryFile() as image:
        run("mkfs.ext4", "-q", "-b", "4096", "-O", feature, image.name, "8M")
        yield image.name
