# SPDX-License-Identifier: GPL-2.0
"""Choosing threads and waits, the table of functions, and what people type by habit."""

import re
import shutil
from pathlib import Path

import support

from .ustack import HIT, NOBODY, SHOP, Folded, ForAnyone, program, ustack, waits_for_input


@support.shared
class Questions(ForAnyone):
    def start_idler(self, name="idler", **options):
        """Leaves the IDs of its threads, by name."""
        idler = self.start(shutil.copy(program("idler"), self.folder / name), **options)
        tasks = Path(f"/proc/{idler.pid}/task")

        def is_ready():
            self.tids = {(it / "comm").read_text().strip(): it.name for it in tasks.iterdir()}
            return {"first", "second"} < self.tids.keys() and waits_for_input(idler.pid)

        support.wait_for(is_ready, "the threads to sleep")
        return idler

    def record(self, *arguments):
        done = ustack("record", "-o", self.folded, *arguments)
        self.assertEqual(done.returncode, 0, done.stderr)
        self.stacks = Folded(self.folded.read_text())
        return done.stderr

    def test_one_thread_until_it_exits(self):
        idler = self.start_idler("threads")
        with self.recording("-e", HIT, "-t", self.tids["second"]) as tool:
            print(file=idler.stdin, flush=True)
            tool.wait()
        self.assertHits("hitter", 1, thread="second")
        self.assertHits("", 1)

    def test_a_list_of_processes_while_a_command_runs(self):
        one, _, three = (self.start_idler(name).pid for name in ("one", "two", "three"))
        self.record("-e", "off-cpu", "--no-idle", "-p", f"{one},{three}", "--", "sleep", 0.2)
        for name in ("one", "three"):
            self.assertWeighs("wants_mutex", 1e5, 1e9, thread=name)
        for unwanted in ("two", "sleep"):
            self.assertHits("", 0, thread=unwanted)
        self.assertHits("wants_work", 0)

    def test_the_summary_points_to_the_flag_that_leaves_out_waiting_for_work(self):
        pid = self.start_idler().pid
        said = self.record("-e", "lock", "-d", "200ms", "-p", pid)
        # Three of the six threads that wait for a futex.
        share = re.search(r"([\d.]+)% of the time is waiting for work; --no-idle ", said)[1]
        expected = 100 * self.stacks.weight("wants_work") / self.stacks.weight()
        self.assertAlmostEqual(float(share), expected, delta=0.2)

        said = self.record("-e", "lock", "-d", "200ms", "--no-idle", "-p", pid)
        self.assertRegex(said, r"left out: \S+ in 3 waits for work\n")
        self.assertHits("wants_work", 0)
        self.assertWeighs("wants_mutex", 1e5, 1e9)

    def test_a_kprobe_and_the_table_of_functions(self):
        event = f"kprobe:__{support.ARCH.replace('x86_64', 'x64')}_sys_getppid"
        shop = program("shop")
        # The shell makes the fourth call.
        done = ustack("record", "-e", event, "--", "sh", "-c", "$0; $0; $0", shop)
        table, first, *_ = done.stdout.split("\n\n")
        rows = [line.split(maxsplit=2) for line in table.splitlines()]
        self.assertEqual(rows[0], ["Self", "Total", "Function"], done.stderr)
        self.assertRegex(" ".join(rows[1]), r"^100.0% 100.0% __\w+_sys_getppid \[kernel\]$")
        self.assertIn(["0.0%", "75.0%", "main"], rows)
        self.assertRegex(first, "(?s)^75.0%  3 hits  shop\n.*" + "\n +".join(SHOP.split(";")[::-1]))
        self.assertRefuses("no function nothing", "record", "-e", "kprobe:nothing", "--", "true")

    def test_dump_groups_equal_stacks_and_adds_kernel_frames(self):
        idler = self.start_idler(**NOBODY)
        groups = support.run("ustack", "dump", "--group", "--kernel", idler.pid).split("\n\n")
        main, workers, mutex, hitters = groups
        self.assertRegex(workers, r'\A3 threads: \d+ \d+ \d+ "idler" \(sleeping\):\n')
        self.assertRegex(hitters, r'\A2 threads: \d+ "first" \(sleeping\), \d+ "second" ')
        self.assertRegex(mutex, r"(?s)\AThread .* futex_wait \[kernel\]\n.* wants_mutex ")

        stack = Path(f"/proc/{idler.pid}/stack").read_text()
        expected = re.findall(r" (\w+)[\w.]*\+0x", stack)
        self.assertEqual(re.findall(r"(\w+) \[kernel\]", main), expected)
        self.assertRefuses("--kernel needs root", "dump", "--kernel", idler.pid, **self.nobody)

    def test_habits(self):
        self.assertRegex(support.run("ustack", "inspect", "python3"), r"\A/usr/bin/python3\.\d+: ")
        for message, *arguments in [
            (r"-p \$\(pgrep -d, nginx\)", "record", "-p", "nginx"),
            (r"ustack dump \$\(pgrep -o nginx\)", "dump", "nginx"),
            ("ustack record -p 114", "record", 114),
            ("no process 4194304", "record", "-p", 1, 4194304),
            ("no thread 4194304", "record", "-t", "1 4194304"),
            ("--no-idle is for", "record", "--no-idle", "-a"),
        ]:
            self.assertRefuses(message, *arguments)

    def test_bash_completes_options_and_events(self):
        script = """source <(ustack completions bash)
            COMP_WORDS=(ustack record "$@") COMP_CWORD=$(($# + 1))
            _ustack ustack "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[@]}" """
        self.assertEqual(support.run("bash", "-c", script, "bash", "--cg"), "--cgroup\n")
        self.assertEqual(support.run("bash", "-c", script, "bash", "-e", "l"), "lock leak\n")
