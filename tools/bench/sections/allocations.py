# SPDX-License-Identifier: GPL-2.0
"""Instructions that -e alloc and -e leak add to a malloc and to a fork, beside bpftrace."""

import subprocess

from bench import OUT, in_guest, table, verdict

MOST_A_PAIR = 10_000
LIBC = "/usr/lib/x86_64-linux-gnu/libc.so.6"
# As bcc's memleak does it, with a return probe and frame pointers.
PEER = f"""
uprobe:{LIBC}:malloc /pid == cpid/ {{ @size[tid] = arg0; }}
uretprobe:{LIBC}:malloc /pid == cpid/ {{ @blocks[retval] = (@size[tid], ustack); }}
uprobe:{LIBC}:free /pid == cpid/ {{ delete(@blocks[arg0]); }}
END {{ clear(@blocks); clear(@size); }}
"""


def compare() -> None:
    """In the guest. On its one CPU, the program's clock also runs while the tool does."""
    program = f"{OUT}/allocating"
    recorders = {
        "alone": [program],
        "ustack record -e alloc": ["ustack", "record", "-e", "alloc", "--", program],
        "ustack record -e leak": ["ustack", "record", "-e", "leak", "--", program],
        "bpftrace, frame pointers": ["bpftrace", "-q", "-e", PEER, "-c", program],
    }

    def instructions(command: list[str]) -> int:
        printed = subprocess.check_output(command, stderr=subprocess.DEVNULL, text=True)
        return int(printed.split()[0])

    rows = [(name, instructions(command)) for name, command in recorders.items()]
    target = {"ustack record -e alloc": verdict(rows[1][1], MOST_A_PAIR)}
    table(("", "instructions a pair", "target"), [(*it, target.get(it[0], "")) for it in rows])

    starts = []
    for name in list(recorders)[:2]:
        few, many = (instructions([*recorders[name], count]) for count in ("10", "100"))
        starts.append((name, few, many, f"{many / few:.1f}", verdict(many / few, 20)))
    table(("thousands to start", "10 workers", "100 workers", "ratio", "target"), starts)


def run() -> None:
    subprocess.run(["tools/build"], check=True)
    makefile = "tools/bench/programs/Makefile"
    subprocess.run(["make", "-s", "-f", makefile, f"{OUT}/allocating"], check=True)
    python = ("env", "PYTHONPATH=tools/bench", "python3")
    print(in_guest("--icount", "--cpus", "1", "--", *python, __file__), end="")


if __name__ == "__main__":
    compare()
