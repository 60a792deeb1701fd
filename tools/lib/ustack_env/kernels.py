# SPDX-License-Identifier: GPL-2.0
"""The kernels that the guest boots, each with a tree to build modules against."""

import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from ustack_kdir import check_rust, settings

from . import cache, packages
from .root import ROOT
from .steps import JOBS, Failure, output, step

SERIES = "7.3"
FLAVOUR = "cloud-amd64"
NAMES = ("stock", "debug", "7.2")
DEBUG_CONFIG = cache.CHECKOUT / "tools/testing/debug.config"
# Raise this when a change below makes the kernels in people's caches wrong.
RECIPE = 1


@dataclass(frozen=True)
class Kernel:
    """A kernel in the cache."""

    name: str
    folder: Path

    @property
    def kdir(self) -> Path:
        """What `make -C` is given to build a module."""
        return self.folder / "build"

    @property
    def variables(self) -> dict[str, str]:
        """The environment for building modules. Rust under KASAN needs clang."""
        llvm = "1" if self.name == "debug" else ""
        return {"KDIR": str(self.kdir), "USTACK_KERNEL": self.name, "LLVM": llvm}

    @property
    def image(self) -> Path:
        """What QEMU boots."""
        return self.folder / "vmlinuz"

    @property
    def release(self) -> str:
        """What `uname -r` prints."""
        return (self.kdir / "include/config/kernel.release").read_text().strip()

    @property
    def modules(self) -> Path:
        """The kernel's own modules, as in /lib/modules/RELEASE."""
        return self.folder / "lib/modules" / self.release


def _version(series: str) -> str:
    """Debian's version of a series: the one in the cache, or else the newest on offer."""
    pin = cache.CACHE / f"linux-{series}.version"
    if pin.exists() and cache.is_made(_downloads(series, pin.read_text())):
        return pin.read_text()
    packages.update()
    offer = re.search(
        r"Candidate: (\d\S+)", output("apt-cache", "policy", f"linux-source-{series}")
    )
    if not offer:
        raise Failure(f"Debian's mirror offers no linux-source-{series}")
    pin.write_text(offer[1])
    return offer[1]


def _downloads(series: str, version: str) -> Path:
    return cache.entry(f"linux-{series}", version, RECIPE)


def download(name: str) -> Path:
    """A folder with the named kernel's `source`, and Debian's headers, image and modules."""
    series = SERIES if name in ("stock", "debug") else name
    version = _version(series)

    def fetch(folder: Path) -> None:
        pattern = f"^linux-headers-{version.partition('-')[0]}[+]deb[0-9]+-{FLAVOUR}$"
        found = output("apt-cache", "search", "--names-only", pattern).split()
        if not found:
            raise Failure(f"Debian's mirror has the source of Linux {version}, but not its headers")
        release = found[0].removeprefix("linux-headers-")
        parts = (
            f"linux-{part}-{release}" for part in ("headers", "binary-unsigned", "modules", "base")
        )
        packages.unpack(folder, version, f"linux-source-{series}", *parts)
        tarball = folder / f"usr/src/linux-source-{series}.tar.xz"
        (folder / "source").mkdir()
        step(
            "unpacking the kernel's source",
            *("tar", "-x", "-Ixz -T0", "--no-same-owner", "--strip-components=1", "-f", tarball),
            cwd=folder / "source",
        )
        tarball.unlink()

    return cache.once(_downloads(series, version), fetch, gib=3)


def _make_stock(debian: Path, kernel: Kernel) -> None:
    """Debian ships no crate metadata, so make it again as its build did."""
    headers = next(debian.glob("usr/src/linux-headers-*"))
    release = headers.name.removeprefix("linux-headers-")
    check_rust(settings((headers / ".config").read_text()), output("rustc", "--version"))
    kernel.kdir.mkdir(exist_ok=True)
    shutil.copy(headers / ".config", kernel.kdir)
    step(
        f"compiling the Rust crates of Linux {release}",
        *("make", JOBS, "-C", debian / "source", f"O={kernel.kdir}", f"KERNELRELEASE={release}"),
        *("LLVM=", "olddefconfig", "modules_prepare"),
    )
    check_rust(settings((kernel.kdir / ".config").read_text()), output("rustc", "--version"))
    for name in ("Module.symvers", "vmlinux"):
        shutil.copy(headers / name, kernel.kdir)
    shutil.copy(next(p for p in debian.glob("[bu]*/**/vmlinuz*") if p.is_file()), kernel.image)
    shutil.rmtree(kernel.modules, ignore_errors=True)
    shutil.copytree(debian / "usr/lib/modules" / release, kernel.modules, symlinks=True)
    # depmod reads them all after each build of ours, and the guest is slow to unpack them.
    step("unpacking the kernel's modules", "unxz", *kernel.modules.rglob("*.ko.xz"))


def _make_debug(debian: Path, kernel: Kernel) -> None:
    make = ("make", JOBS, "-C", str(debian / "source"), f"O={kernel.kdir}", "LLVM=1")
    step("configuring the debug kernel", *make, f"KCONFIG_ALLCONFIG={DEBUG_CONFIG}", "allnoconfig")
    got = settings((kernel.kdir / ".config").read_text())
    lost = [k for k, v in settings(DEBUG_CONFIG.read_text()).items() if got.get(k, "n") != v]
    if lost:
        raise Failure(f"the debug kernel's configuration did not take {', '.join(lost)}")
    step("compiling the debug kernel, which is slow", *make, "bzImage", "modules")
    step("installing its modules", *make, f"INSTALL_MOD_PATH={kernel.folder}", "modules_install")
    shutil.copy(kernel.kdir / "arch/x86/boot/bzImage", kernel.image)


def get(name: str, debian: Path) -> Kernel:
    """The named kernel, built from its download if the cache lacks it."""
    if name == "debug":
        make, gib, config = _make_debug, 4, sorted(settings(DEBUG_CONFIG.read_text()).items())
    else:
        make, gib, config = _make_stock, 1, []
    kernel = Kernel(name, cache.entry(f"kernel-{name}", ROOT.name, debian.name, config))
    cache.once(kernel.folder, lambda _: make(debian, kernel), gib, resume=True)
    return kernel
