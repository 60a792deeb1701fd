# SPDX-License-Identifier: GPL-2.0
"""Instructions for a walk, a request and a first stack, beside the kernel's unwinder."""

from bench import KERNEL, LOAD, OUT, UNLOAD, Script, table, traced, verdict

# What, its settings, ustack's libraries, and the most that ustack may cost for the kernel's 1.
WARM = {
    "warm walk, 32 frames": ("walk", "frames=32", "plain", 0.65),
    "warm walk, 128 frames": ("walk", "frames=128", "plain", 0.6),
    "warm walk, 32 frames, SFrame": ("walk", "frames=32", "sframe", 1.0),
    "warm walk, 128 frames, SFrame": ("walk", "frames=128", "sframe", 0.6),
    "warm walk, 32 frames, rbp-based tables": ("walk", "frames=32", "pointers", 1.0),
    "warm walk, 32 frames, another library each": ("walk", "frames=32 run=1", "plain", 1.0),
    "added to a traced system call, 31 frames": ("syscall", "frames=31", "plain", 1.25),
    "second request in one entry": ("again", "frames=31", "plain", 1.5),
}
EMPTY_CACHE = {
    "256 functions a library": ("plain", 400_000),
    "40,256 functions": ("huge", 400_000),
    "4,256 functions, no index": ("large_unindexed", None),
    "40,256 functions, no index": ("huge_unindexed", None),
}
# The functions in each of the stack's libraries, where those have no index.
UNINDEXED = {"large_unindexed": 4_256, "huge_unindexed": 40_256}
LIBRARIES = 4
INDEXING = 500


def run() -> None:
    script = Script()
    script.do(f"{LOAD}; cat {OUT}/*.so {OUT}/traced /lib/x86_64-linux-gnu/libc.so.6 >/dev/null")
    warm = [
        (
            name,
            script.measure(traced(what, settings, library=library)),
            script.measure(traced(what, settings, KERNEL)),
            limit,
        )
        for name, (what, settings, library, limit) in WARM.items()
    ]
    first = [("a new process, its libraries seen", script.measure(traced("first"), 9), 12_000)]
    empty = {}
    for name, (library, most) in EMPTY_CACHE.items():
        figure = script.measure(traced("first", library=library), before=f"{UNLOAD}; {LOAD}")
        empty[library] = figure
        first.append((f"an empty cache, {name}", figure, most or 0))
    script.run("--icount")

    table(
        ("", "ustack", "kernel", "ratio", "target"),
        (
            (name, ours.value, peer.value, f"{ratio:.2f}", verdict(ratio, limit))
            for name, ours, peer, limit in warm
            for ratio in [ours.value / peer.value]
        ),
    )
    table(
        ("first stack, 32 frames, with", "ustack", "target"),
        (
            (name, figure.value, verdict(figure.value, limit) if limit else "linear")
            for name, figure, limit in first
        ),
    )
    table(
        ("indexing", "a function", f"a function in each of {LIBRARIES} libraries", "target"),
        (
            (f"{functions:,} functions", round(each / LIBRARIES), each, verdict(each, INDEXING))
            for library, functions in UNINDEXED.items()
            for each in [round((empty[library].value - empty["plain"].value) / functions)]
        ),
    )
