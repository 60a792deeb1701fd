# SPDX-License-Identifier: GPL-2.0
"""Instructions added to a traced system call as the job grows, and memory for a thread."""

from bench import KERNEL, LOAD, Script, table, traced, verdict

GROWTH = {
    "depth: 32 and 320 frames": ("frames=32", "frames=320"),
    "traced threads: 100 and 1,000": ("threads=100", "threads=1000"),
    "mappings: 500 and 5,000": ("mappings=500", "mappings=5000"),
    "functions in use: 72 and 720": ("stacks=3", "stacks=30"),
    "mmap between samples: no and yes": ("remap=0", "remap=1"),
    "the same, 500 and 5,000 mappings": ("remap=1 mappings=500", "remap=1 mappings=5000"),
}


def run() -> None:
    script = Script()
    script.do(LOAD)
    # First, while the slab has no free objects left over from earlier threads.
    memory = [script.measure(traced("memory", "threads=2000", *peer)) for peer in ([], [KERNEL])]
    growth = {
        name: [script.measure(traced("syscall", s, *peer)) for peer in ([], [KERNEL]) for s in pair]
        for name, pair in GROWTH.items()
    }
    script.run("--icount")

    table(
        ("", "ustack", "grown", "times", "kernel", "grown"),
        (
            (name, usual, grown, f"{grown / usual:.2f}", *peer)
            for name, figures in growth.items()
            for usual, grown, *peer in [[figure.value for figure in figures]]
        ),
    )
    ours, theirs = (figure.value for figure in memory)
    table(
        ("", "ustack", "kernel", "target"),
        [("bytes of slab for a traced thread, asleep", ours, theirs, verdict(ours, 256))],
    )
