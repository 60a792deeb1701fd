# SPDX-License-Identifier: GPL-2.0
"""Whole stacks and bytes a sample in stock perf, on programs as they ship."""

import shlex
import subprocess
import tempfile
from pathlib import Path

from bench import OUT, Script, table, verdict
from stacks import perf, workloads

SIZE = 6
# In instructions. By the host's clock, ticks would bunch up whenever the emulator is held back.
PERIOD = 100_003
# perf's mode, and whether ustack_perf is loaded.
MODES = {"kernel": ("fp,defer", False), "dwarf": ("dwarf", False), "ustack": ("fp,defer", True)}
DEBIAN = workloads.NAMES[:6]


def record(folder: Path) -> None:
    script = Script()
    script.do(f"{shlex.join(workloads.client_command(SIZE))} >/dev/null &")
    for label, (mode, with_ustack) in MODES.items():
        script.do("modprobe ustack_perf" if with_ustack else ":")
        for name in workloads.NAMES:
            options = ("-e", "cpu-clock", "-c", PERIOD * (1 if with_ustack else 5), "--")
            command = perf.record_command(Path("/tmp/data"), *options, mode=mode)
            command += workloads.get(name, SIZE).command
            script.do(
                f"{shlex.join(command)} >/dev/null 2>&1; mv /tmp/data {folder}/{label}-{name}"
            )
    # Reading is done outside, where it is fast, with the guest's kernel symbols.
    script.do(f"grep -v '\\[' /proc/kallsyms >{folder}/kallsyms")
    script.run("--icount")


def run() -> None:
    subprocess.run(["make", "-s", "test-programs", "DIRS=stacks"], check=True)
    Path(OUT).mkdir(parents=True, exist_ok=True)
    shares, sizes = {}, {}
    with tempfile.TemporaryDirectory(dir=OUT) as folder:
        record(Path(folder))
        for label in MODES:
            for name in workloads.NAMES:
                data = Path(folder, f"{label}-{name}")
                samples = perf.read(data, "--force", f"--kallsyms={folder}/kallsyms")
                shares[label, name] = workloads.Share.of(samples)
                sizes[label, name] = data.stat().st_size, len(samples)

    def whole(label: str, names: tuple[str, ...]) -> float:
        group = [shares[label, name] for name in names]
        return sum(share.whole for share in group) / sum(share.judged for share in group)

    def size(label: str, names: tuple[str, ...]) -> int:
        return sum(sizes[label, n][0] for n in names) // sum(sizes[label, n][1] for n in names)

    groups: dict[str, tuple[str, ...]] = {name: (name,) for name in workloads.NAMES}
    groups |= {"Debian's six": DEBIAN, "all": workloads.NAMES}
    table(
        ("whole stacks", *MODES, "99.9%", "samples", "in exit", "late", "cut", "+ execve"),
        (
            (
                title,
                *(f"{whole(label, names):.2%}" for label in MODES),
                "met" if whole("ustack", names) >= 0.999 else "MISSED",
                sum(share.judged for share in ours),
                sum(share.in_exit for share in ours),
                sum(share.late for share in ours),
                sum(len(share.broken) for share in ours),
                sum(share.in_execve for share in ours),
            )
            for title, names in groups.items()
            for ours in [[shares["ustack", name] for name in names]]
        ),
    )
    table(
        ("bytes a sample", *MODES, "ustack, % of dwarf"),
        (
            (title, *(size(label, names) for label in MODES), f"{part:.1f}, {verdict(part, 6.66)}")
            for title, names in groups.items()
            for part in [100 * size("ustack", names) / size("dwarf", names)]
        ),
    )
    for name in workloads.NAMES:
        for sample in shares["ustack", name].broken[:3]:
            print(f"not whole: {sample}")
