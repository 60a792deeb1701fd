# SPDX-License-Identifier: GPL-2.0
"""Instructions that kernel threads take to compile tables ahead, for ustack_callchain."""

import re
import shlex
import subprocess
from pathlib import Path

import arm64_guest
from bench import table
from commands import SOURCES
from guests import NATIVE, Guest
from recordings import Kind, Recorder

# Each command, a script with which it ends at once, and one with which it waits to be killed.
PROGRAMS = {
    "python3": (["python3", "-c"], "import signal", "import signal; signal.pause()"),
    "bpftrace": (["bpftrace", "-q", "-e"], "BEGIN { exit() }", "BEGIN { }"),
}
HELPERS = "modprobe --version; sleep 0; grep -q . /proc/modules"
LOADS = ["sh", "-c", "modprobe ustack_callchain; exec sleep inf"]


def code_files(maps: Path) -> set[str]:
    return set(re.findall(r"^\S+ r-x. .*? (/.*)$", maps.read_text(), re.M))


def rows_in(file: Path) -> int:
    """The rows of a file's .eh_frame as it is written, however the module merges them."""
    text = subprocess.check_output(["readelf", "-wN", "-wf", file], stderr=subprocess.DEVNULL)
    return text.count(b" FDE ") + text.count(b"DW_CFA_advance_loc")


def measure(guest: Guest, names: list[str]) -> None:
    recorder = Recorder(guest)

    def maps(name: str) -> Path:
        return recorder.folder / f"maps-{name}"

    def until_compiled(name: str, command: list[str]) -> list[str]:
        return [f"{SOURCES}/compiled", str(maps(name)), *command]

    idle = until_compiled("idle", ["sleep", "inf"])
    commands = {}
    for name in names:
        command, ends, waits = PROGRAMS[name]
        recorder.rehearse([name, "--version"])
        recorder.script.do(f"{shlex.join([*command, ends])} >/dev/null")
        commands[name] = until_compiled(name, [*command, waits])
    recorder.rehearse(["sh", "-ec", HELPERS])
    recorder.script.do("modprobe ustack_callchain early=0; rmmod ustack_callchain ustack")

    runs = {"loading the module": recorder.record(until_compiled("idle", LOADS), "idle")}
    runs["nothing new"] = recorder.record(idle, "idle")
    runs |= {name: recorder.record(command, "idle") for name, command in commands.items()}
    recorder.run()

    seen = code_files(maps("idle"))
    rows = []
    for name, recording in runs.items():
        work, pages = recording.by_kind[Kind.WORK], recording.counters["background_pages"]
        row: tuple[object, ...] = (name, work, pages, work // pages if pages else "")
        if name in commands:
            new = code_files(maps(name)) - seen
            seen |= new
            count = sum(rows_in(guest.system / file.lstrip("/")) for file in new)
            row += (len(new), count, work // count)
        rows.append(row)
    table((guest.arch, "in workers", "pages", "a page", "new files", "their rows", "a row"), rows)


def run() -> None:
    measure(NATIVE, ["python3", "bpftrace"])
    measure(arm64_guest.get(), ["python3"])
