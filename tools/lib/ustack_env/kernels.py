# SPDX-License-Identifier: GPL-2.0
"""The kernels that the guest boots, each with a tree to build modules against."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from ustack_kdir import check_rust, settings

from . import cache, downloads
from .arches import ARM64, NATIVE, Arch
from .root import ROOT
from .steps import JOBS, Failure, output, say, step

NAMES = ("stock", "debug", "vanilla", "7.2", "16k")
# The kernels that are built here. Each has a set of packages of its name.
CONFIGS = {name: cache.CHECKOUT / f"tools/testing/{name}.config" for name in ("debug", "vanilla")}


@dataclass(frozen=True)
class Kernel:
    """A kernel in the cache."""

    name: str
    folder: Path
    arch: Arch

    @property
    def kdir(self) -> Path:
        """What `make -C` is given to build a module."""
        return self.folder / "build"

    @property
    def variables(self) -> dict[str, str]:
        """The environment for building modules. Rust under KASAN needs clang."""
        llvm = "1" if self.name == "debug" else ""
        ours = {"USTACK_KERNEL": self.name, "USTACK_ARCH": self.arch.name}
        return {"KDIR": str(self.kdir), "LLVM": llvm, **ours, **self.arch.variables}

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


def download(name: str, arch: Arch = NATIVE) -> Path:
    """A folder with the named kernel's `source`, and what Debian has built of it."""
    if name in CONFIGS and arch.foreign:
        raise Failure(f"the {name} kernel is for {NATIVE.name} only")
    if name == "vanilla":
        return downloads.vanilla()
    if name == "16k":
        if arch != ARM64:
            raise Failure(f"the {name} kernel is for {ARM64.name} only")
        return downloads.debian(downloads.stock_series(), arch, "arm64-16k")
    return downloads.debian(downloads.stock_series() if name in ("stock", "debug") else name, arch)


def _make_stock(download: Path, kernel: Kernel) -> None:
    """Debian ships no crate metadata, so make it again as its build did."""
    headers = next(download.glob("usr/src/linux-headers-*"))
    release = headers.name.removeprefix("linux-headers-")
    check_rust(settings((headers / ".config").read_text()), output("rustc", "--version"))
    kernel.kdir.mkdir(exist_ok=True)
    shutil.copy(headers / ".config", kernel.kdir)
    step(
        f"compiling the Rust crates of Linux {release}",
        *("make", JOBS, "-C", download / "source", f"O={kernel.kdir}", f"KERNELRELEASE={release}"),
        *("LLVM=", "olddefconfig", "modules_prepare"),
        env=kernel.arch.variables,
    )
    check_rust(settings((kernel.kdir / ".config").read_text()), output("rustc", "--version"))
    for name in ("Module.symvers", "vmlinux"):
        shutil.copy(headers / name, kernel.kdir)
    shutil.copy(next(p for p in download.glob("[bu]*/**/vmlinuz*") if p.is_file()), kernel.image)
    shutil.rmtree(kernel.modules, ignore_errors=True)
    shutil.copytree(download / "usr/lib/modules" / release, kernel.modules, symlinks=True)
    # depmod reads them all after each build of ours, and the guest is slow to unpack them.
    step("unpacking the kernel's modules", "unxz", *kernel.modules.rglob("*.ko.xz"))


def _make_own(download: Path, kernel: Kernel) -> None:
    """Build a kernel from allnoconfig and our own few options."""
    config, name = CONFIGS[kernel.name], f"the {kernel.name} kernel"
    llvm = f"LLVM={kernel.variables['LLVM']}"
    make = ("make", JOBS, "-C", str(download / "source"), f"O={kernel.kdir}", llvm)
    step(f"configuring {name}", *make, f"KCONFIG_ALLCONFIG={config}", "allnoconfig")
    text = (kernel.kdir / ".config").read_text()
    got = settings(text)
    if lost := [k for k, v in settings(config.read_text()).items() if got.get(k, "n") != v]:
        complaint = f"{name}'s configuration did not take {', '.join(lost)}"
        # Options come and go in series that the list was not written for.
        if any(f" {series}." in text.splitlines()[2] for series in downloads.TESTED):
            raise Failure(complaint)
        say(complaint)
    step(f"compiling {name}, which is slow", *make, "bzImage", "modules")
    step("installing its modules", *make, f"INSTALL_MOD_PATH={kernel.folder}", "modules_install")
    shutil.copy(kernel.kdir / "arch/x86/boot/bzImage", kernel.image)


def _place(name: str, download: Path, arch: Arch) -> Kernel:
    config = sorted(settings(CONFIGS[name].read_text()).items()) if name in CONFIGS else []
    name += arch.suffix
    return Kernel(name, cache.entry(f"kernel-{name}", ROOT.name, download.name, config), arch)


def is_built(name: str) -> bool:
    """Whether the cache has the named kernel."""
    return cache.is_made(_place(name, download(name), NATIVE).folder)


def get(name: str, download: Path, arch: Arch = NATIVE) -> Kernel:
    """The named kernel, built from its download if the cache lacks it."""
    make, gib = (_make_own, 4) if name in CONFIGS else (_make_stock, 1)
    kernel = _place(name, download, arch)
    cache.once(kernel.folder, lambda _: make(download, kernel), gib, resume=True)
    return kernel
