# SPDX-License-Identifier: GPL-2.0
"""The file system that the guest sees, and the job in it."""

import os
import shlex
import shutil
from pathlib import Path

from . import foreign, linux, products, root
from .cache import CACHE
from .kernels import Kernel

MOUNTS = (
    ("proc", "/proc"),
    ("sysfs", "/sys"),
    ("devtmpfs", "/dev"),
    ("devpts", "/dev/pts"),
    ("tmpfs", "/dev/shm"),
    ("tmpfs", "/run"),
    ("tmpfs", "/tmp"),
    ("debugfs", "/sys/kernel/debug"),
    ("tracefs", "/sys/kernel/tracing"),
    ("bpf", "/sys/fs/bpf"),
    ("cgroup2", "/sys/fs/cgroup"),
    ("fusectl", "/sys/fs/fuse/connections"),
)
SCRATCH = Path("/run/guest")


def overlay(system: Path) -> Path:
    """A copy of `system` whose changes vanish with this process."""
    linux.unshare()
    SCRATCH.mkdir(exist_ok=True)
    linux.mount("tmpfs", SCRATCH, "tmpfs")
    view, lower, upper, work = (SCRATCH / name for name in ("root", "lower", "upper", "work"))
    for folder in (view, lower, upper, work):
        folder.mkdir()
    linux.mount(system, lower, flags=linux.MS_BIND)
    linux.mount(
        "overlay", view, "overlay", data=f"lowerdir={lower},upperdir={upper},workdir={work}"
    )
    return view


def add_job(view: Path, command: list[str], variables: dict[str, str], shared: list[Path]) -> None:
    """Put in `view` what the guest needs to run `command`, with the `shared` folders."""
    job = view / ".job"
    job.mkdir()
    shutil.copy(Path(__file__).with_name("init.sh"), job / "init")
    (job / "init").chmod(0o755)
    for name in ("stdout", "stderr"):
        (job / name).touch()

    table = "".join(f"{kind} {path} {kind} X-mount.mkdir\n" for kind, path in MOUNTS)
    (job / "fstab").write_text(table)
    mounts = ["mount -n -a -T /.job/fstab"]
    for number, folder in enumerate(shared):
        linux.bind(folder, view, read_only=folder == CACHE)
        if any(folder.is_relative_to(path) for _, path in MOUNTS):
            # A mount of the guest's would hide it, so it waits elsewhere meanwhile.
            place, aside = shlex.quote(str(folder)), f"/.job/{number}"
            mounts.insert(0, f"mount -n -m --rbind {place}/. {aside}")
            mounts.append(f"mount -n -m --rbind {aside} {place}")
    (job / "mounts").write_text("\n".join(mounts) + "\n")

    environment = {"HOME": "/root", "LANG": "C.UTF-8", **variables}
    script = (
        f"export {shlex.join(f'{k}={v}' for k, v in environment.items())}\n"
        f"cd {shlex.quote(os.getcwd())} || exit\n"
        f"exec {shlex.join(command)}\n"
    )
    (job / "command").write_bytes(os.fsencode(script))


def prepare(kernel: Kernel, modules: Path, command: list[str]) -> Path:
    """The toolchain root, or a foreign system, with the checkout, its products and a job."""
    view = overlay(foreign.system(kernel.arch) if kernel.arch.foreign else root.ROOT)
    for folder in ("mnt", "usr/lib/modules"):
        (view / folder).mkdir(exist_ok=True)
    if kernel.arch.foreign:
        # What pip has installed. These modules do without their compiled parts.
        linux.bind(Path("/usr/local/lib"), view, read_only=True)
    (view / "usr/lib/modules" / kernel.release).symlink_to(modules)
    (view / "usr/local/bin/ustack").symlink_to(products.tool_path(kernel.arch))
    (view / "etc/hosts").write_text("127.0.0.1 localhost ustack\n")
    variables = {k: v for k, v in os.environ.items() if k.startswith("USTACK_")} | kernel.variables
    add_job(view, command, variables, sorted([*root.shared_folders(), CACHE]))
    return view
