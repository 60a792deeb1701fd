# SPDX-License-Identifier: GPL-2.0
"""Instructions that ustack_callchain adds to a sample and to execve, and its dearest walks."""

import shlex

from bench import LOAD, OUT, Script, options, table, traced, verdict
from commands import PROGRAMS
from recordings import STATS, WAIT_FOR_TABLES, Recorder

CALLCHAIN = "unwinder=3"
EXECS = 200
HOSTILE = (
    *("140-mappings", "24-mappings", "17-mappings", "1-mappings", "generated", "signals"),
    *("slow-frames", "faults", "short-expressions", "long-expressions"),
)


def walks() -> None:
    script = Script()
    script.do(f"{LOAD}; cat {OUT}/plain*.so >/dev/null")
    depths = [f"frames={frames}" for frames in (32, 120)]
    kernel = [script.measure(traced("walk", CALLCHAIN, it, library="pointers")) for it in depths]
    script.do(f"modprobe ustack_callchain; {WAIT_FOR_TABLES}")
    ours = [script.measure(traced("walk", CALLCHAIN, it, "settle=1")) for it in depths]
    hostile = {kind: script.measure(f"{OUT}/hostile {kind} {OUT}/plain-0.so") for kind in HOSTILE}
    script.run("--icount")

    table(
        ("a warm walk", "ustack", "kernel", "ratio"),
        (
            (depth, own.value, peer.value, f"{own.value / peer.value:.2f}")
            for depth, own, peer in zip(depths, ours, kernel, strict=True)
        ),
    )
    table(
        ("the dearest walk of", "instructions", "frames", "target"),
        ((kind, it[0], it[1], verdict(it[0], 100_000)) for kind, it in hostile.items()),
    )


def run_until_compiled(script: Script, command: list[str]) -> None:
    """The worker goes on with a file only while a process maps it."""
    pages = f"$(grep background_pages {STATS})"
    script.do(f'last=; while [ "{pages}" != "$last" ]; do last={pages}')
    script.do(f"{shlex.join(command)} >/dev/null; {WAIT_FOR_TABLES}; done")


def samples() -> None:
    """A frame's price to the kernel is measured too: that of its walk, and of writing it out."""
    recorder = Recorder()
    executes = ["sh", "-c", f"for n in $(seq {EXECS}); do /usr/bin/true; done"]
    commands = {name: PROGRAMS[name] for name in options.only}
    commands |= {f"{depth} frames": [f"{OUT}/descends", str(depth)] for depth in (8, 108)}

    for command in (*commands.values(), executes):
        recorder.record(command, "none")
    alone = {name: recorder.record(it, "none") for name, it in commands.items()}
    kernel = {name: recorder.record(it, "fp") for name, it in commands.items()}
    execs = [recorder.record(executes, "none")]

    recorder.script.do(f"modprobe ustack_callchain; {WAIT_FOR_TABLES}")
    ours = {}
    for name in options.only:
        run_until_compiled(recorder.script, PROGRAMS[name])
        ours[name] = recorder.record(PROGRAMS[name], "fp")
    run_until_compiled(recorder.script, executes)
    execs.append(recorder.record(executes, "none"))
    recorder.run()

    added = {name: kernel[name].added_a_sample(alone[name]) for name in commands}
    step = (added["108 frames"] - added["8 frames"]) / 100
    rows = []
    for name, recording in ours.items():
        missed = recording.depth - kernel[name].depth
        pointers, own = added[name] + step * missed, recording.added_a_sample(alone[name])
        rows.append(
            (name, recording.samples, f"{recording.depth:.1f}", round(pointers))
            + (round(own), f"{own / pointers:.2f}", verdict(own / pointers, 1.2))
        )
    table(("a sample", "samples", "frames", "frame pointers", "ustack", "ratio", "target"), rows)
    without, loaded = (each.instructions.total() // EXECS for each in execs)
    table(
        ("", "not loaded", "loaded", "added"),
        [
            ("a frame more, by frame pointer", "", "", round(step)),
            ("fork, execve and exit of true", without, loaded, loaded - without),
        ],
    )


def run() -> None:
    walks()
    samples()
