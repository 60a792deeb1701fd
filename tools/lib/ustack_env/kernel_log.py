# SPDX-License-Identifier: GPL-2.0
"""Telling trouble from news in the kernel's log."""

import re

TROUBLE = re.compile(
    r"\bBUG[: ]|WARNING:|Oops[: ]|Kernel panic|UBSAN:|general protection fault(,|:)"
    r"|rust_kernel: panicked|\[ cut here \]|INFO: task .* blocked|INFO: rcu_\w+ .*stall"
    r"|INFO: trying to register non-static key|new suspected memory leaks|VFS: Busy inodes"
)


def trouble(log: str) -> list[str]:
    """The lines that report an oops, a warning, a stall or a sanitizer's finding."""
    return [line for line in log.splitlines() if TROUBLE.search(line)]
