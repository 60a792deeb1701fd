# SPDX-License-Identifier: GPL-2.0
"""Choosing among the kernels that Debian offers, and fetching them into the cache."""

import os
import re
import shutil
from pathlib import Path

from ustack_kdir import OLDEST, numbers

from . import cache, linux, packages
from .arches import NATIVE, Arch
from .root import SUITE
from .steps import Failure, output, say, step

SERIES = "7.3"
TESTED = ("7.0", "7.2", SERIES)
# Raise this when a change here or in kernels.py makes the kernels in people's caches wrong.
RECIPE = 1


def _folder(series: str, version: str) -> Path:
    return cache.entry(f"linux-{series}", version, RECIPE)


def _pin(series: str) -> Path:
    return cache.CACHE / f"linux-{series}.version"


def _is_cached(series: str) -> bool:
    return _pin(series).exists() and cache.is_made(_folder(series, _pin(series).read_text()))


def _on_offer() -> list[str]:
    """The series, new enough for ustack, that Debian has packages of."""
    packages.update()
    names = output("apt-cache", "search", "--names-only", "^linux-source-")
    found = re.findall(r"^linux-source-(\d+\.\d+) ", names, re.MULTILINE)
    return [series for series in found if numbers(series) >= OLDEST]


def stock_series() -> str:
    """SERIES while the cache or Debian has it, and then the newest on offer.

    The choice stays in the cache, and reaches the commands that we start as USTACK_SERIES.
    """
    if named := os.environ.get("USTACK_SERIES"):
        return named
    if _is_cached(SERIES):
        return SERIES
    chosen = cache.CACHE / "linux.series"
    if not (chosen.exists() and _is_cached(series := chosen.read_text())):
        if not (offered := _on_offer()):
            raise Failure("Debian's mirror offers no kernel that is new enough for ustack")
        series = SERIES if SERIES in offered else max(offered, key=numbers)
        chosen.write_text(series)
    if series != SERIES:
        caution = "" if series in TESTED else ", with which ustack is untested"
        say(f"Debian no longer offers Linux {SERIES}; using {series}{caution}")
    os.environ["USTACK_SERIES"] = series
    return series


def _version(series: str) -> str:
    """Debian's version of a series: the one in the cache, or else the newest on offer."""
    if _is_cached(series):
        return _pin(series).read_text()
    packages.update()
    offer = re.search(
        r"Candidate: (\d\S+)", output("apt-cache", "policy", f"linux-source-{series}")
    )
    if not offer:
        raise Failure(f"Debian's mirror offers no linux-source-{series}")
    _pin(series).write_text(offer[1])
    return offer[1]


def _binary_packages(version: str, arch: Arch, flavour: str = "") -> list[str]:
    """Those with the headers, the image and the modules of the cloud kernel, or of `flavour`."""
    packages.add_architecture(arch.debian)
    flavour = flavour or f"cloud-{arch.debian}"
    pattern = f"^linux-headers-{version.partition('-')[0]}[+]deb[0-9]+-{flavour}$"
    found = output("apt-cache", "search", "--names-only", pattern).split()
    if not found:
        raise Failure(
            f"Debian's mirror has no {arch.debian} headers of Linux {version};"
            f" if it has dropped that version, delete {cache.CACHE}/linux-*.version"
        )
    release = found[0].removeprefix("linux-headers-")
    parts = ("headers", "binary-unsigned", "modules", "base")
    return [f"linux-{part}-{release}:{arch.debian}" for part in parts]


def _unpack_source(tarball: Path, folder: Path) -> None:
    (folder / "source").mkdir()
    step(
        "unpacking the kernel's source",
        *("tar", "-x", "-Ixz -T0", "--no-same-owner", "--strip-components=1", "-f", tarball),
        cwd=folder / "source",
    )
    tarball.unlink()


def debian(series: str, arch: Arch = NATIVE, flavour: str = "") -> Path:
    """A folder with a series' `source`, and Debian's headers, image and modules.

    A foreign architecture can have another `flavour` than the cloud kernel.
    """
    version = _version(series)

    def fetch(folder: Path) -> None:
        names = _binary_packages(version, NATIVE)
        packages.unpack(folder, version, f"linux-source-{series}", *names)
        _unpack_source(folder / f"usr/src/linux-source-{series}.tar.xz", folder)

    def fetch_foreign(folder: Path) -> None:
        packages.unpack(folder, version, *_binary_packages(version, arch, flavour))
        (folder / "source").symlink_to(native / "source")

    native = cache.once(_folder(series, version), fetch, gib=3)
    if not arch.foreign:
        return native
    name = f"{series}-{flavour or arch.name}"
    return cache.once(_folder(name, version), fetch_foreign, gib=0.5)


def vanilla() -> Path:
    """A folder with kernel.org's `source` of the oldest series that ustack and Debian have.

    That is the orig tarball of Debian's source package, which has none of its patches.
    """

    def fetch(folder: Path) -> None:
        # The root has no index of backports' source packages.
        index = folder / "index"
        (index / "partial").mkdir(parents=True)
        mirror = Path("/etc/apt/sources.list").read_text().split()[1]
        (folder / "sources.list").write_text(f"deb-src {mirror} {SUITE}-backports main\n")
        options = (
            f"-oDir::Etc::SourceList={folder}/sources.list",
            f"-oDir::State::Lists={index}",
            f"-oDir::Cache={index}",
        )
        step(
            "fetching the index of Debian's source packages",
            *("apt-get", *options, "update", "--error-on=any"),
            prepare=linux.ignore_owners,
        )
        listed = output("apt-cache", *options, "showsrc", "--only-source", "linux")
        offered = [v for v in re.findall(r"(?m)^Version: (\S+)", listed) if numbers(v) >= OLDEST]
        if not offered:
            raise Failure("Debian's mirror offers no kernel source that is new enough for ustack")
        series = min(numbers(v)[:2] for v in offered)
        version = max((v for v in offered if numbers(v)[:2] == series), key=numbers)
        if series != OLDEST:
            say(f"Debian no longer offers the source of Linux {TESTED[0]}; using {version}")
        step(
            f"downloading the source of Linux {version.partition('-')[0]}",
            *("apt-get", *options, "source", "--download-only", "--tar-only", f"linux={version}"),
            cwd=index,
            prepare=linux.ignore_owners,
        )
        _unpack_source(next(index.glob("linux_*.orig.tar.xz")), folder)
        shutil.rmtree(index)

    return cache.once(cache.entry("linux-vanilla", OLDEST, RECIPE), fetch, gib=3)
