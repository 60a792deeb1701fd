# SPDX-License-Identifier: GPL-2.0
"""Namespaces, mounts and the other system calls that Python 3.11 lacks."""

import ctypes
import os
import signal
import struct
from pathlib import Path

from .steps import Failure

CLONE_NEWNS = 0x20000
CLONE_NEWUSER = 0x10000000
MS_RDONLY = 0x1
MS_REMOUNT = 0x20
MS_BIND = 0x1000
MS_REC = 0x4000
MS_UNBINDABLE = 0x20000
MS_PRIVATE = 0x40000
PR_SET_PDEATHSIG = 1
PR_SET_SECCOMP = 22
SECCOMP_MODE_FILTER = 2

# chown, fchown, lchown, setuid, setgid, setreuid, setregid, setgroups, setresuid,
# setresgid and fchownat, on x86-64.
OWNER_CALLS = (92, 93, 94, 105, 106, 113, 114, 116, 117, 119, 260)

_libc = ctypes.CDLL(None, use_errno=True)


def _check(result: int, what: object) -> None:
    if result:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number), str(what))


def unshare() -> None:
    """Get mounts of our own, and become root in a user namespace if that takes one."""
    if _libc.unshare(CLONE_NEWNS):
        uid, gid = os.geteuid(), os.getegid()
        try:
            _check(_libc.unshare(CLONE_NEWUSER | CLONE_NEWNS), "unshare")
            Path("/proc/self/setgroups").write_text("deny")
            Path("/proc/self/uid_map").write_text(f"0 {uid} 1")
            Path("/proc/self/gid_map").write_text(f"0 {gid} 1")
        except OSError as error:
            raise Failure(
                f"this needs root or user namespaces, and has neither ({error.strerror});"
                " run it as root, or see the sysctls user.max_user_namespaces and"
                " kernel.apparmor_restrict_unprivileged_userns"
            ) from error
    mount("none", Path("/"), flags=MS_REC | MS_PRIVATE)


def mount(source: str | Path, target: Path, kind: str = "", flags: int = 0, data: str = "") -> None:
    """mount(2)."""
    result = _libc.mount(
        os.fsencode(source), bytes(target), kind.encode(), ctypes.c_ulong(flags), os.fsencode(data)
    )
    _check(result, f"mounting {target}")


def bind(source: Path, root: Path, read_only: bool = False) -> None:
    """Make `source` appear at its own path under `root`."""
    target = root / source.relative_to("/")
    if source.is_dir():
        target.mkdir(parents=True, exist_ok=True)
    elif not target.exists():
        target.touch()
    mount(source, target, flags=MS_BIND | MS_REC)
    if read_only:
        locked = os.statvfs(target).f_flag & (os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC)
        mount("none", target, flags=MS_BIND | MS_REMOUNT | MS_RDONLY | locked)


def die_with_parent() -> None:
    """Have this process killed when the one that started it ends."""
    _check(_libc.prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL)), "prctl")


def ignore_owners() -> None:
    """Where root is the only user, make changes of owner succeed and do nothing.

    dpkg gives files to other users, and a namespace made without privilege has none.
    """
    if Path("/proc/self/uid_map").read_text().split()[2:] != ["1"]:
        return
    load_number, jump_if_equal, give = 0x20, 0x15, 0x06
    allow, return_zero = 0x7FFF0000, 0x00050000
    program = [
        (load_number, 0, 0, 0),
        *((jump_if_equal, len(OWNER_CALLS) - i, 0, call) for i, call in enumerate(OWNER_CALLS)),
        (give, 0, 0, allow),
        (give, 0, 0, return_zero),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *i) for i in program))
    header = struct.pack("HP", len(program), ctypes.addressof(code))
    _check(_libc.prctl(PR_SET_SECCOMP, ctypes.c_ulong(SECCOMP_MODE_FILTER), header), "seccomp")
