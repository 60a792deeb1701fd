# SPDX-License-Identifier: GPL-2.0
"""The first stack after drop_caches, in wall time under emulation, with files on virtiofs."""

from bench import LOAD, NO_WAIT, UNLOAD, Script, table, traced

PAGES_READ = "sed -n 's/^pages_read //p' /sys/kernel/debug/ustack/stats"
TRACERS = {"a tracer that waits": [], "one that does not": [NO_WAIT]}


def run() -> None:
    script = Script()
    script.do(LOAD)
    figures = {
        name: script.measure(
            f"{traced('cold', *settings, library='huge')}; {PAGES_READ}", 5, f"{UNLOAD}; {LOAD}"
        )
        for name, settings in TRACERS.items()
    }
    script.run()

    table(
        ("", "longest delay, us", "requests until whole", "pages read"),
        (
            (name, max(run[0] for run in figure.runs), figure[1], figure[2])
            for name, figure in figures.items()
        ),
    )
