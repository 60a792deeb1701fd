# SPDX-License-Identifier: GPL-2.0
"""Instructions that a task pays which nobody traces, while tracers are registered."""

from bench import LOAD, OUT, UNLOAD, Script, table, traced, verdict

EVENTS = {
    "a system call": f"{OUT}/untraced syscall",
    "a page fault": f"{OUT}/untraced fault",
    "two context switches": f"{OUT}/untraced switch",
}
# A whole exec and exit vary by thousands with the allocators' state, so count around each hook.
HOOKS = {
    name: f"tools/bench/programs/between {functions} {OUT}/exits"
    for name, functions in {
        "exec, finding the format": "security_bprm_check kernel_read",
        "exec, the point of no return": "security_bprm_creds_from_file set_mm_exe_file",
        "exit": "taskstats_exit perf_event_exit_task",
    }.items()
}


def run() -> None:
    script = Script()
    commands = EVENTS | HOOKS
    script.do(f"{LOAD}; {UNLOAD}")
    without = {name: script.measure(command) for name, command in commands.items()}
    script.do(f"{LOAD}; {traced('syscall')} >/dev/null")
    loaded = {name: script.measure(command) for name, command in commands.items()}
    script.run("--icount")

    added = {name: loaded[name].value - without[name].value for name in commands}
    total = sum(added[name] for name in HOOKS)
    table(
        ("", "not loaded", "loaded", "added", "target"),
        [
            *(
                (name, without[name].value, loaded[name].value, added[name], target)
                for name in commands
                for target in [verdict(added[name], 0) if name in EVENTS else ""]
            ),
            ("exec and exit together", "", "", total, verdict(total, 200)),
        ],
    )
