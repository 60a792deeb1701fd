# SPDX-License-Identifier: GPL-2.0
"""The Debian root that holds the toolchain: making it and entering it."""

import os
import platform
import shutil
import sys
from pathlib import Path

from . import cache, host, linux
from .cache import BUILD, CACHE, CHECKOUT
from .steps import Failure, step

SUITE = "trixie"
OPTIONS = (
    "--variant=apt",
    "--include=python3,ca-certificates",
    '--aptopt=APT::Install-Recommends "false"',
    '--aptopt=APT::Sandbox::User "root"',
    '--aptopt=Acquire::Languages "none"',
    '--aptopt=Acquire::Retries "3"',
    "--dpkgopt=force-unsafe-io",
    "--dpkgopt=path-exclude=/usr/share/locale/*",
)
ROOT = cache.entry("root", SUITE, OPTIONS)
PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin"
KEYRING = "usr/share/keyrings/debian-archive-keyring.gpg"
# Folders that the root has its own of, so that the host's cannot appear there.
SYSTEM = {"bin", "dev", "etc", "lib", "lib32", "lib64", "proc", "run", "sbin", "sys", "usr", "var"}


def _host_file(path: str, package: str) -> Path:
    """A file of the host's, or else of its `package`, unpacked in the cache."""
    if Path("/", path).exists():
        return Path("/", path)
    if not shutil.which("apt-get"):
        raise Failure(f"{package} is missing; install it with this system's package manager")

    def unpack(folder: Path) -> None:
        # Lists of our own, since the host's may be absent and are not ours to update.
        (folder / "partial").mkdir()
        apt = ("apt-get", f"-oDir::State::Lists={folder}", f"-oDir::Cache={folder}")
        fetch = 'package=$1; shift; "$@" update; "$@" download "$package" && dpkg-deb -x ./*.deb .'
        step(
            f"fetching {package}",
            *("sh", "-c", fetch, "sh", package, *apt, "-oAPT::Sandbox::User=root"),
            cwd=folder,
            prepare=linux.ignore_owners,
        )

    return cache.once(cache.entry(package), unpack, gib=0.3) / path


def bootstrap(folder: Path) -> None:
    """Make a minimal Debian system with backports in the empty `folder`."""
    mirror = host.debian_mirror()
    mmdebstrap = _host_file("usr/bin/mmdebstrap", "mmdebstrap")
    step(
        f"making a Debian {SUITE} root in {folder}",
        *("unshare", "--mount", str(mmdebstrap), "--mode=root"),
        f"--keyring={_host_file(KEYRING, 'debian-archive-keyring')}",
        # Its own mounts need more users than a namespace made without privilege has.
        "--skip=chroot/mount",
        '--extract-hook=touch "$1/dev/null" && mount --bind /dev/null "$1/dev/null"',
        *OPTIONS,
        *(f"--aptopt={option}" for option in host.apt_options()),
        *(SUITE, str(folder), *([mirror] if mirror else [])),
        # It runs a Python script that lies beside it.
        env={"PATH": f"{PATH}:/sbin:/bin:{mmdebstrap.parent}:{Path(sys.executable).parent}"},
        prepare=linux.ignore_owners,
    )
    sources = folder / "etc/apt/sources.list"
    mirror = next(word for word in sources.read_text().split() if "://" in word)
    sources.write_text(
        f"deb {mirror} {SUITE} main\n"
        f"deb-src {mirror} {SUITE} main\n"
        f"deb {mirror} {SUITE}-backports main\n"
    )
    # Packages must not start their daemons.
    policy = folder / "usr/sbin/policy-rc.d"
    policy.write_text("#!/bin/sh\nexit 101\n")
    policy.chmod(0o755)
    # A checkout may lie under /root, and tests run its programs as other users.
    (folder / "root").chmod(0o755)


def shared_folders() -> list[Path]:
    """The host's folders that appear in the root and the guest, outermost first."""
    named = (Path(p).resolve() for p in os.environ.get("USTACK_SHARE", "").split(":") if p)
    folders = {CHECKOUT, Path.cwd(), *named}
    for folder in folders:
        if not folder.is_dir():
            raise Failure(f"USTACK_SHARE names {folder}, which is not a folder")
    return sorted(
        folder
        for folder in folders
        if folder != Path("/")
        and not (folder.parts[1] in SYSTEM and len(folder.parts) <= 3 and folder != CHECKOUT)
        and not any(outer in folders for outer in folder.parents[:-1])
    )


def enter() -> None:
    """Start this program again inside the root, unless it is there already."""
    if os.environ.get("USTACK_ROOT"):
        return
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        raise Failure("this needs an x86-64 Linux machine")
    program, cwd = Path(sys.argv[0]).resolve(), Path.cwd()
    view = CACHE / "mnt"
    view.mkdir(parents=True, exist_ok=True)
    linux.unshare()
    cache.once(ROOT, bootstrap, gib=6)

    linux.mount(ROOT, view, flags=linux.MS_BIND)
    linux.mount("none", view, flags=linux.MS_UNBINDABLE)
    linux.mount("tmpfs", view / "run", "tmpfs", data="mode=755")
    system = ("/dev", "/proc", "/sys", "/tmp", "/etc/hosts", "/etc/resolv.conf")
    for path in (*map(Path, system), *shared_folders(), CACHE):
        if path.exists():
            linux.bind(path, view)

    environment = host.carry_settings(view, CACHE / "cargo") | {
        "CARGO_HOME": str(CACHE / "cargo"),
        "CARGO_TARGET_DIR": str(BUILD / "cargo"),
        "HOME": "/root",
        "LANG": "C.UTF-8",
        "PATH": PATH,
        "USTACK_CACHE": str(CACHE),
        "USTACK_ROOT": str(ROOT),
    }
    os.chroot(view)
    os.chdir(cwd if cwd.is_dir() else "/")
    os.execve("/usr/bin/python3", ["python3", str(program), *sys.argv[1:]], environment)
