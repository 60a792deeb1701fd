# SPDX-License-Identifier: GPL-2.0
"""ustack record: a reader that stalls stops no period, and cannot keep the tool from ending."""

import contextlib
import fcntl
import os
import re
import subprocess
import termios
from pathlib import Path

import support

from .periods import PeriodTest
from .ustack import HIT, SHOP, Folded, program


class StallTest(PeriodTest):
    def full_pipe(self, name="pipe"):
        """A FIFO with no room left. Returns its reading end, and a blocking writing end."""
        os.mkfifo(path := self.here / name)
        reader = self.enterContext(open(os.open(path, os.O_RDONLY | os.O_NONBLOCK)))
        writer = self.enterContext(open(os.open(path, os.O_WRONLY | os.O_NONBLOCK), "wb"))
        with contextlib.suppress(BlockingIOError):
            while True:
                os.write(writer.fileno(), bytes(4096))
        for end in (reader, writer):
            os.set_blocking(end.fileno(), True)
        return reader, writer

    def launch(self, *arguments, **streams):
        command = list(map(str, ("ustack", "record", "-e", HIT, *arguments)))
        environment = {**os.environ, "TMPDIR": str(self.here), "TERM": "xterm"}
        tool = subprocess.Popen(command, cwd=self.here, env=environment, text=True, **streams)
        self.tool = self.enterContext(tool)
        self.addCleanup(tool.kill)

    def launch_periods(self, *arguments, folder=".", **streams):
        self.start_obey()
        files = ("-o", f"{folder}/p.folded")
        self.launch("-p", self.obey.pid, "--every", "20ms", *files, *arguments, **streams)
        self.files = lambda: list((self.here / folder).glob("p*.folded"))

    def wait_for_periods(self, more):
        wanted = len(self.files()) + more
        support.wait_for(lambda: len(self.files()) >= wanted, "the periods to go on")

    def terminate(self, status):
        self.tool.terminate()
        self.assertEqual(self.tool.wait(120), status)


@support.shared
@support.stock_only
class StandardError(StallTest):
    def test_a_pipe_that_is_never_read(self):
        _, writer = self.full_pipe()
        self.launch_periods("-v", stderr=writer)
        self.wait_for_periods(3)
        self.assertFalse(fcntl.fcntl(writer, fcntl.F_GETFL) & os.O_NONBLOCK)
        self.terminate(status=0)

    def test_each_line_is_shown_or_counted(self):
        reader, writer = self.full_pipe()
        # Long names fill the tool's queue soon.
        folder = Path(*["x" * 250] * 15)
        (self.here / folder).mkdir(parents=True)
        self.launch_periods(folder=folder, stderr=writer)
        writer.close()
        self.wait_for_periods(90)
        self.tool.terminate()
        said = reader.read()
        self.assertEqual(self.tool.wait(), 0)

        dropped = sum(map(int, re.findall(r"^ustack: lines dropped .*: (\d+)\n", said, re.M)))
        self.assertGreater(dropped, 0)
        # Without samples all periods have the same lines, the last of which names the file.
        each = said.split("ustack: wrote ")[-2].count("\n")
        shown = said.count("\n") - said.count("lines dropped")
        self.assertEqual(shown + dropped, 1 + each * len(self.files()))

    def test_a_terminal_that_is_stopped(self):
        ours, theirs = os.openpty()
        self.addCleanup(os.close, ours)
        self.addCleanup(os.close, theirs)
        self.start_obey()
        self.files = lambda: list(self.here.iterdir())
        # Periods this long give the status line its turn.
        periods = ("--every", "300ms", "-o", "p.folded", "-o", "-")
        self.launch("-p", self.obey.pid, *periods, stdout=theirs, stderr=theirs)
        shown = b""
        while b"Ctrl-C ends" not in shown:
            shown += os.read(ours, 4096)
        termios.tcflow(theirs, termios.TCOOFF)
        self.wait_for_periods(3)
        self.terminate(status=1)


@support.shared
@support.stock_only
class Profiles(StallTest):
    def test_periods_wait_for_their_reader_in_order_with_their_summaries(self):
        reader, writer = self.full_pipe()
        self.launch_periods("-o", "-", stdout=writer, stderr=writer)
        writer.close()
        self.wait_for_periods(1)
        for times in (3, 5):
            self.hit(times)
            self.wait_for_periods(3)
        self.tool.terminate()
        periods = reader.read().lstrip("\0").split("ustack: wrote ")[:-1]
        self.assertEqual(self.tool.wait(), 0)

        self.assertEqual(len(periods), len(self.files()))
        hits = 0
        for period in periods:
            stacks, samples = re.match(r".*\n((?s:.*?))ustack: (\d+) sample", period).groups()
            self.assertEqual(Folded(stacks).weight(), int(samples), period)
            hits += int(samples)
        self.assertEqual(hits, 10)

    def test_periods_that_a_fifo_never_takes_are_counted(self):
        self.full_pipe("fifo.pb.gz")
        log = self.here / "log"
        self.launch_periods("-o", "fifo.pb.gz", stderr=self.enterContext(log.open("w")))
        self.wait_for_periods(3)
        self.terminate(status=1)
        dropped = f"fifo.pb.gz: its reader has stalled, so {len(self.files())} periods were dropped"
        self.assertIn(dropped, log.read_text())
        self.assertNotIn("wrote fifo", log.read_text())

    def test_a_fifo_in_the_place_of_a_later_period(self):
        os.mkfifo(self.here / "p.1.folded")
        self.launch_periods(stderr=subprocess.PIPE)
        self.read_until("p.1.folded: No such device or address")
        self.read_until("wrote ./p.2.folded")
        self.stop(status=1)

    def test_a_recording_that_is_never_read_is_saved_on_a_signal(self):
        _, writer = self.full_pipe()
        outputs = ("-o", "-", "-o", "p.svg")
        self.launch(*outputs, "--", program("shop"), stdout=writer, stderr=subprocess.PIPE)
        support.wait_for((self.here / "p.svg").exists, "the other output")
        self.terminate(status=1)
        saved = self.read_until("standard output: its reader has stalled; the recording is in ")
        self.stacks = Folded(Path(saved).read_text())
        self.assertHits(SHOP, 1)
