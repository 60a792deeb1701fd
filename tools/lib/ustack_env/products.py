# SPDX-License-Identifier: GPL-2.0
"""Building what is stale of the project's modules and its tool."""

import os
import re
import shutil
import sys
import tomllib
from pathlib import Path

from . import cache
from .arches import Arch
from .cache import BUILD, CHECKOUT
from .kernels import Kernel
from .root import ROOT
from .steps import JOBS, step

CRATE = CHECKOUT / "tools/ustack"
CARGO = BUILD / "cargo"


def _is_stale(stamp: Path, inputs: list[Path]) -> bool:
    try:
        return any(path.stat().st_mtime_ns > stamp.stat().st_mtime_ns for path in [stamp, *inputs])
    except FileNotFoundError:
        return True


def modules(kernel: Kernel) -> Path:
    """Build the modules, and return a /lib/modules/RELEASE that has them and the kernel's."""
    out = BUILD / kernel.name
    tree = out / "installed/lib/modules" / kernel.release
    with cache.lock(out):
        built: list[Path] = []
        out.mkdir(exist_ok=True)
        if os.environ.get("USTACK_MODULES") != "0":
            printed = step(
                f"building the modules for the {kernel.name} kernel",
                *("make", "-s", JOBS, "-C", kernel.kdir, f"M={CHECKOUT}", f"MO={out}"),
                "CONFIG_USTACK_TEST=m",
                quiet=True,
            )
            sys.stderr.write(printed)
            order = (out / "modules.order").read_text().split()
            built = [(out / name).with_suffix(".ko") for name in order]

        same = {path.name for path in tree.glob("updates/*")} == {path.name for path in built}
        if not same or _is_stale(tree / "modules.dep.bin", [kernel.image, *built]):
            shutil.rmtree(out / "installed", ignore_errors=True)
            (tree / "updates").mkdir(parents=True)
            for path in (
                *kernel.modules.glob("modules.builtin*"),
                kernel.modules / "modules.order",
            ):
                shutil.copy(path, tree)
            (tree / "kernel").symlink_to(kernel.modules / "kernel")
            (tree / "build").symlink_to(kernel.kdir)
            for module in built:
                (tree / "updates" / module.name).symlink_to(module)
            step(
                "indexing the modules",
                "depmod",
                "-b",
                out / "installed",
                kernel.release,
                quiet=True,
            )
    return tree


def _copy_dependencies(source: Path, target: Path) -> None:
    """Copy what cargo compiled of crates from the registry, and nothing of a checkout's own."""
    locked = tomllib.loads((CRATE / "Cargo.lock").read_text())["package"]
    names = {package["name"] for package in locked if "source" in package}
    units = {
        unit.name.rpartition("-")[2]
        for unit in (source / ".fingerprint").iterdir()
        if unit.name.rpartition("-")[0] in names
    }
    # Fingerprints go last, so that an interrupted copy is compiled again.
    for part in ("deps", "build", ".fingerprint"):
        (target / part).mkdir(parents=True, exist_ok=True)
        for path in (source / part).iterdir():
            if path.name.partition(".")[0].rpartition("-")[2] not in units:
                continue
            if path.is_dir():
                shutil.copytree(path, target / part / path.name, dirs_exist_ok=True)
            else:
                shutil.copy2(path, target / part)


def tool_path(arch: Arch) -> Path:
    """Where cargo puts the ustack tool."""
    return CARGO / (arch.rust_target if arch.foreign else "") / "release/ustack"


def _manifests() -> list[Path]:
    members = [*CRATE.glob("crates/*/Cargo.toml"), CRATE / "example/Cargo.toml"]
    return sorted([*CRATE.glob("Cargo.*"), *members])


def _tool_inputs(program: Path) -> list[Path]:
    """The files that cargo says the tool and its example were made from."""
    rules = [program.with_suffix(".d"), program.with_name("ustack-example.d")]
    texts = (rule.read_text() for rule in rules if rule.exists())
    words = [word for text in texts for word in re.findall(r"(?:\\ |\S)+", text)[1:]]
    return [program, *rules, *_manifests(), *(Path(word.replace("\\ ", " ")) for word in words)]


def tool(arch: Arch) -> None:
    """Build the ustack tool. Checkouts share its compiled dependencies through the cache."""
    program = tool_path(arch)
    stamp = program.with_suffix(".stamp")
    if not (CRATE / "Cargo.toml").exists() or not _is_stale(stamp, _tool_inputs(program)):
        return
    manifests = [path.read_text() for path in _manifests()]
    shared = cache.entry(f"crates{arch.suffix}", ROOT.name, manifests)
    # Build scripts and macros run here, so a cross build has products in two folders.
    folders = {shared: program.parent}
    if arch.foreign:
        folders[shared / "host"] = CARGO / "release"

    def build() -> None:
        step(
            "building the ustack tool",
            *("cargo", "build", "--release", "--workspace"),
            *([f"--target={arch.rust_target}"] if arch.foreign else []),
            cwd=CRATE,
            env=arch.variables,
            quiet=True,
        )

    def build_and_share(_: Path) -> None:
        build()
        for theirs, ours in folders.items():
            _copy_dependencies(ours, theirs)

    with cache.lock(CARGO / "release"):
        if not stamp.exists() or stamp.read_text() != shared.name:
            cache.once(shared, build_and_share, gib=2)
            for theirs, ours in folders.items():
                _copy_dependencies(theirs, ours)
        build()
        stamp.write_text(shared.name)
