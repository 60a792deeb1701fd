# SPDX-License-Identifier: GPL-2.0
"""ustack record --every, several outputs, labels and timelines."""

import gzip
import itertools
import json
import os
import re
import shutil
import signal
import time
from collections import Counter
from datetime import datetime
from pathlib import Path

import support

from .periods import CONTAINER, PeriodTest
from .ustack import HIT, Folded, program, ustack


@support.shared
@support.stock_only
class Periods(PeriodTest):
    def test_sigusr2_ends_a_period_and_no_file_replaces_the_last(self):
        self.record_obey("--every", "1day", "-o", "%Y/%%.folded", "-o", "-")
        for times, name in [(3, "%.folded"), (0, "%.1.folded"), (5, "%.2.folded")]:
            self.hit(times)
            path = self.end_period()
            self.assertEqual(path, self.here / time.strftime("%Y") / name)
            self.stacks = Folded(path.read_text())
            self.assertHits("main;as_told", times)
            self.assertHits("helper;hit", 1)
        self.stop()
        self.assertEqual(Folded(self.tool.stdout.read()).weight("main;as_told"), 8)
        self.assertEqual(re.findall(r"(\d+) samples? in", self.said), ["4", "1", "6", "0"])

    def test_no_hit_falls_between_periods(self):
        self.record_obey("--every", "50ms", "-o", "out.folded")
        for _ in range(5):
            self.hit(1000)
            self.read_until("ustack: wrote ")
        self.stop()
        files = [Folded(path.read_text()) for path in self.here.iterdir()]
        self.assertEqual(sum(file.weight("_start;*;main;as_told") for file in files), 5000)
        self.assertEqual(sum(file.weight() for file in files), 5005)

    def test_each_period_has_its_share_of_a_wait(self):
        waits = self.start_waits()
        self.start_tool("-e", "off-cpu", "--every", "1h", "-o", "out.folded", "-p", waits.pid)
        ends = []
        for _ in range(3):
            time.sleep(0.2)
            before, path = time.monotonic_ns() // 1000, self.end_period()
            ends.append((before, time.monotonic_ns() // 1000, path))
        for (earliest, latest, _), (before, after, path) in itertools.pairwise(ends):
            self.stacks = Folded(path.read_text())
            self.assertWeighs("stuck_in_pipe", before - latest, after - earliest)

    def test_it_outlives_a_full_disk_but_not_its_last_reader(self):
        support.run("mount", "-t", "tmpfs", "-o", "size=4k", "none", self.here)
        self.addCleanup(support.run, "umount", "--lazy", self.here)
        (self.here / "ballast").write_text("x")
        self.record_obey("--every", "1h", "-o", "out.folded")
        self.hit(1)
        self.tool.send_signal(signal.SIGUSR2)
        self.read_until("cannot write out.folded: No space left on device")
        (self.here / "ballast").unlink()
        self.hit(2)
        self.assertEqual(Folded(self.end_period().read_text()).weight("as_told"), 2)
        self.stop(status=1)

        self.record_obey("--every", "0.05", "-o", "-")
        self.tool.stdout.close()
        self.hit(1)
        self.assertEqual(self.tool.wait(), 1)


@support.stock_only
class Clock(PeriodTest):
    """These set the guest's clock, so they run alone."""

    def setUp(self):
        super().setUp()
        offset = time.time() - time.monotonic()
        self.addCleanup(lambda: time.clock_settime(time.CLOCK_REALTIME, time.monotonic() + offset))

    def names(self, pattern, *starts):
        """The files of periods that begin at these times of UTC, in a zone with summer time."""

        def set_clock(start):
            time.clock_settime(time.CLOCK_REALTIME, datetime.fromisoformat(f"{start}Z").timestamp())

        set_clock(starts[0])
        zone = {**os.environ, "TZ": "CET-1CEST,M3.5.0,M10.5.0/3"}
        self.record_obey("--every", "1day", "-o", f"{pattern}.folded", env=zone)
        names = []
        for following in (*starts[1:], starts[-1]):
            set_clock(following)
            names.append(self.end_period().stem)
        self.stop()
        return names

    def test_a_clock_that_is_set_back_replaces_nothing_and_the_next_day_does(self):
        hours = ("02T09", "02T10", "02T09", "02T10", "03T09")
        names = self.names("%H", *(f"2027-01-{hour}:00" for hour in hours))
        self.assertEqual(names, ["10", "11", "10.1", "11.1", "10"])

    def test_nor_does_the_end_of_summer_time(self):
        # Summer time ends at 01:00 UTC, and the local clock shows the hour before that again.
        starts = ("00:10", "00:50", "01:10", "01:50")
        names = self.names("%H%M", *(f"2027-10-31T{start}" for start in starts))
        self.assertEqual(names, ["0210", "0250", "0210.1", "0250.1"])


@support.shared
@support.stock_only
class Flat(PeriodTest):
    def deleted_files(self):
        def target(link):
            try:
                return os.readlink(link)
            except FileNotFoundError:
                return ""

        targets = map(target, Path(f"/proc/{self.tool.pid}/fd").iterdir())
        return [path for path in targets if path.startswith(str(self.here))]

    def status(self, name):
        return int(
            re.search(rf"{name}:\s+(\d+)", Path(f"/proc/{self.tool.pid}/status").read_text())[1]
        )

    @support.timeout(3600)
    def test_brief_binaries_are_named_and_let_go(self):
        periods, each = support.scale((3, 4), (100, 50))
        shell = self.start("sh", cwd=self.here)
        outputs = ("-o", "out.folded", "-o", "out.pb.gz")
        self.start_tool("-e", HIT, "--every", "1day", *outputs, "-p", shell.pid)
        held, memory = [], []
        for period in range(periods):
            names = [f"p{period}-{number}" for number in range(each)]
            for name in names:
                shutil.copy(program("apple"), self.here / name)
            print(
                *(f"./{name} </dev/null" for name in names), sep="\n", file=shell.stdin, flush=True
            )
            for _ in names:
                shell.stdout.readline()
            print("echo", file=shell.stdin, flush=True)
            shell.stdout.readline()
            last = str(self.here / names[-1])
            support.wait_for(lambda last=last: last in self.deleted_files(), "the last to be held")
            for name in names:
                (self.here / name).unlink()

            self.stacks = Folded(self.end_period().read_text())
            self.assertHits("run;apple", each)
            self.read_until("ustack: wrote ")
            held.append(len(self.deleted_files()))
            memory.append(self.status("RssAnon"))

        # The kernel tells of an exit a little after it.
        support.wait_for(lambda: not self.deleted_files(), "the files to be closed")
        peak = self.status("VmHWM")
        self.assertLess(peak, 100 << 10)
        self.assertLess(memory[-1], memory[len(memory) // 10] + 1024, memory)
        if support.STRESS:
            print(f"peak {peak} KiB; heap {memory[::11]} KiB; at most {max(held)} files held")


@support.shared
@support.stock_only
class Whose(PeriodTest):
    @support.needs_toolchain
    def test_go_finds_the_labels_in_a_pprof_file(self):
        self.record_obey("-o", "out.pb.gz")
        outside = self.hit(2)
        cgroup, inside = self.hit_in_a_brief_container(3)
        self.stop()

        pprof = ("go", "tool", "pprof", "-symbolize=none", "-traces", self.here / "out.pb.gz")
        found = Counter()
        for trace in re.split(r"-+\+-+\n", support.run(*pprof))[1:-1]:
            labels = dict(re.findall(r"^ *(\w+):  (\S+)", trace, re.MULTILINE))
            self.assertEqual(labels.pop("pid"), str(self.obey.pid))
            self.assertRegex(labels.pop("program"), "/tool/obey$")
            key = int(labels["tid"]), labels["thread"], labels["cgroup"], labels.get("container_id")
            found[key] += int(re.search(r"^ +(\d+)  ", trace, re.MULTILINE)[1])
        expected = {
            (self.obey.pid, "obey", "/", None): 2,
            (outside, "helper", "/", None): 1,
            (self.obey.pid, "obey", cgroup, CONTAINER): 3,
            (inside, "helper", cgroup, CONTAINER): 1,
        }
        self.assertEqual(found, expected)

    def test_a_timeline_has_each_hit_in_its_thread_at_its_time(self):
        self.record_obey("-o", "out.json.gz")
        rounds = []
        for times in (2, 3):
            before, helper = time.time(), self.hit(times)
            rounds.append((times, helper, before, time.time()))
            time.sleep(0.1)
        self.stop()

        profile = json.loads(gzip.decompress((self.here / "out.json.gz").read_bytes()))
        start = profile["meta"]["startTime"]
        threads = {int(thread["tid"]): thread for thread in profile["threads"]}
        self.assertEqual(len(threads), 3)
        for times, helper, before, after in rounds:
            for tid, name, hits in [(self.obey.pid, "as_told", times), (helper, "helper", 1)]:
                self.assertEqual(threads[tid]["pid"], str(self.obey.pid))
                stacks = [
                    s for at, s in samples(threads[tid]) if before < (start + at) / 1e3 < after
                ]
                self.assertEqual([name in stack for stack in stacks], [True] * hits, stacks)

    def test_times_have_units(self):
        done = ustack("record", "-d", "200ms", "-o", "-", "--", "sleep", 1000)
        self.assertEqual(done.returncode, 0, done.stderr)
        for bad in ("0s", "5x", "-1", "1e400"):
            self.assertRefuses("expected a time above 0", "record", f"--every={bad}", "-a")


def samples(thread):
    """The milliseconds and the functions of each sample of a timeline's thread."""
    times = itertools.accumulate(thread["samples"]["timeDeltas"])
    for at, stack in zip(times, thread["samples"]["stack"], strict=True):
        names = []
        while stack is not None:
            function = thread["frameTable"]["func"][thread["stackTable"]["frame"][stack]]
            names.append(thread["stringArray"][thread["funcTable"]["name"][function]])
            stack = thread["stackTable"]["prefix"][stack]
        yield at, names
