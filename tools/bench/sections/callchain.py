# SPDX-License-Identifier: GPL-2.0
"""Instructions that ustack_callchain adds to a sample and to execve, and its dearest walks."""

from bench import LOAD, OUT, Script, each_in_its_guest, options, table, traced, verdict
from commands import ALL, PROGRAMS
from recordings import AT_ONCE, WAIT_FOR_TABLES, Baseline, Recorder
from ways import Comparison, by_callchain, print_summary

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


def execs() -> None:
    recorder = Recorder()
    executes = ["sh", "-c", f"for n in $(seq {EXECS}); do /usr/bin/true; done"]
    recorder.rehearse(executes)
    runs = [recorder.record(executes, "none")]
    recorder.script.do(f"modprobe ustack_callchain; {WAIT_FOR_TABLES}")
    recorder.run_until_compiled(executes)
    runs.append(recorder.record(executes, "none"))
    recorder.run()

    without, loaded = (each.by_kind.total() // EXECS for each in runs)
    table(
        ("", "not loaded", "loaded", "added"),
        [("fork, execve and exit of true", without, loaded, loaded - without)],
    )


def samples(name: str) -> Comparison:
    recorder = Recorder()
    comparison = by_callchain(recorder, name, ALL[name], Baseline(recorder, ALL[name], AT_ONCE))
    recorder.run()
    comparison.print_details()
    return comparison


def run() -> None:
    if not options.only:
        walks()
        execs()
    print_summary("ustack_callchain", list(each_in_its_guest(samples, options.only or PROGRAMS)))
