# SPDX-License-Identifier: GPL-2.0
"""The samples and the Rust crate, against the shadow stack of subject.c."""

import errno
import os
import re
import subprocess
import unittest
from collections import namedtuple
from pathlib import Path

import support

SAMPLE = Path("/sys/kernel/debug/ustack_sample")
REQUEST = re.compile(r"request cookie=(0x\w+) tid=(\d+) trigger=(\w+) time=\d+\n")
STACK = re.compile(r"stack cookie=(0x\w+) tid=(\d+) frames=(\d+) end=(\w+)\n((?:  .*\n)*)")
FRAME = re.compile(r"  (0x\w+) (\w+) (\S+) (\S+)( \?)?\n")

Request = namedtuple("Request", "cookie tid trigger")
Stack = namedtuple("Stack", "cookie tid end addresses frames")
Frame = namedtuple("Frame", "address method offset build_id guessed")
# How call_without_table() is left, and the instruction of a system call.
GUESSED_BY, SYSTEM_CALL = {
    "x86_64": ("frame_pointer", b"\x0f\x05"),
    "arm64": ("guess", b"\x01\x00\x00\xd4"),
}[support.ARCH]


def put(name, value):
    (SAMPLE / name).write_bytes(value if isinstance(value, bytes) else f"{value}\n".encode())


def get(name):
    return (SAMPLE / name).read_text()


class WithSubject(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.enterClassContext(support.loaded("ustack"))

    def setUp(self):
        self.subject = self.enterContext(
            subprocess.Popen(
                [support.program("samples/subject")],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
            )
        )
        self.act("call")

    def act(self, deed):
        """The thread that did it, and its shadow stack."""
        print(deed, file=self.subject.stdin, flush=True)
        tid, *shadow = map(int, self.subject.stdout.readline().split())
        return tid, shadow

    def act_and_read_log(self, deed):
        log = os.open("/dev/kmsg", os.O_RDONLY | os.O_NONBLOCK)
        self.addCleanup(os.close, log)
        os.lseek(log, 0, os.SEEK_END)
        tid, shadow = self.act(deed)
        text = ""
        while True:
            try:
                text += os.read(log, 8192).decode()
            except BlockingIOError:
                return tid, shadow, text


@support.needs_deferred
class RustSample(WithSubject):
    def start(self, trigger, **parameters):
        self.enterContext(support.loaded("ustack_sample", **parameters))
        put("pid", self.subject.pid)
        put("trigger", trigger)

    def parse(self, text):
        """Every byte must belong to a whole record."""
        self.assertEqual(REQUEST.sub("", STACK.sub("", text)), "")
        requests = [Request(cookie, int(tid), how) for cookie, tid, how in REQUEST.findall(text)]
        stacks = []
        for cookie, tid, count, end, lines in STACK.findall(text):
            frames = [Frame(*fields) for fields in FRAME.findall(lines)]
            self.assertEqual(len(frames), int(count))
            addresses = [int(frame.address, 16) for frame in frames]
            stacks.append(Stack(cookie, int(tid), end, addresses, frames))
        return requests, stacks

    def stop(self):
        """End the tracing, and have the subject take delivery of what it was last asked for."""
        put("trigger", "none")
        self.act("call")

    def stacks(self, trigger, text=None):
        """Stop, check that requests and stacks join by cookie, and return the stacks."""
        self.stop()
        requests, stacks = self.parse(text() if text else get("records"))
        self.assertEqual(get("dropped"), "0\n")
        self.assertLessEqual({request.trigger for request in requests}, {trigger})
        self.assertCountEqual(
            {(request.cookie, request.tid) for request in requests},
            [(stack.cookie, stack.tid) for stack in stacks],
        )
        return stacks

    def only(self, stacks, tid, addresses):
        found = [stack for stack in stacks if (stack.tid, stack.addresses) == (tid, addresses)]
        self.assertEqual(len(found), 1, f"{addresses} in {stacks}")
        return found[0]

    def test_system_calls_of_each_thread(self):
        self.start("syscall")
        deeds = [self.act("call"), self.act("thread")]
        stacks = self.stacks("syscall")
        self.assertEqual({stack.tid for stack in stacks}, {tid for tid, _ in deeds})
        for deed in deeds:
            stack = self.only(stacks, *deed)
            self.assertEqual(stack.end, "outermost")
            self.assertEqual([f.method for f in stack.frames[:2]], ["registers", "eh_frame"])
            self.assertFalse(any(frame.guessed for frame in stack.frames))

    def test_context_switches(self):
        self.start("switch")
        deed = self.act("nap")
        self.assertEqual(self.only(self.stacks("switch"), *deed).end, "outermost")

    def test_timer_interrupts(self):
        self.start("timer", frequency=200)
        text = ""

        def hits():
            nonlocal text
            _, shadow = self.act("spin")
            text += get("records")
            return sum(stack.addresses[1:] == shadow[1:] for stack in self.parse(text)[1]) >= 5

        support.wait_for(hits, "samples in the spinning function")
        self.stacks("timer", lambda: text + get("records"))

    def test_a_guessed_frame_is_marked(self):
        self.start("syscall")
        deed = self.act("guess")
        frames = self.only(self.stacks("syscall"), *deed).frames
        self.assertEqual([frame.method for frame in frames if frame.guessed], [GUESSED_BY])

    def test_a_frame_has_its_file_offset_and_build_id(self):
        self.start("syscall")
        tid, shadow = self.act("call")
        frame = self.only(self.stacks("syscall"), tid, shadow).frames[0]
        program = support.program("samples/subject")
        self.assertIn(f"Build ID: {frame.build_id}\n", support.run("readelf", "-n", program))
        self.assertTrue(program.read_bytes()[: int(frame.offset, 16)].endswith(SYSTEM_CALL))

    def test_max_stack_and_stack_skip(self):
        self.start("syscall", max_stack=3, stack_skip=1)
        tid, shadow = self.act("call")
        self.assertEqual(self.only(self.stacks("syscall"), tid, shadow[1:4]).end, "depth")

    def test_records_may_be_read_in_pieces_of_any_size(self):
        def in_pieces():
            text, size = b"", 0
            with open(SAMPLE / "records", "rb", buffering=0) as file:
                while piece := file.read((size := size + 7) % 300 + 1):
                    text += piece
            return text.decode()

        self.start("syscall")
        deed = self.act("call")
        self.only(self.stacks("syscall", in_pieces), *deed)
        self.assertEqual(get("records"), "")

    def test_a_full_buffer_drops_whole_records_and_counts_them(self):
        def made():
            lines = Path("/sys/kernel/debug/ustack/stats").read_text().splitlines()
            counters = dict(map(str.split, lines))
            return sum(int(counters[name]) for name in ("requests", "deliveries"))

        before, kept = made(), 0
        self.start("none", buffer_kb=2)
        # Three rounds take the ring past its end.
        for _ in range(3):
            put("trigger", "syscall")
            for _ in range(5):
                self.act("call")
            self.stop()
            text = get("records")
            self.assertTrue(1024 < len(text) <= 2048, text)
            kept += sum(map(len, self.parse(text)))
        self.assertGreater(int(get("dropped")), 0)
        self.assertEqual(kept + int(get("dropped")), made() - before)

    def test_what_people_type_works(self):
        self.start("none")
        for typed in (b"timer", b"Switch\n", b"  SYSCALL \t\r\n", b"none\n\n"):
            put("trigger", typed)
            self.assertEqual(get("trigger"), f"{typed.decode().strip().lower()}\n")
        for typed in (b"0\n", b" %d \n" % self.subject.pid, b"1"):
            put("pid", typed)
            self.assertEqual(int(get("pid")), int(typed))

    def test_nonsense_changes_nothing(self):
        self.start("switch")
        either = [b"\n", b"\xff\xfe", b"timer\0", b"timer timer", b"7" * 5000, b"1 2", b"-1"]
        wrong = [(name, typed, errno.EINVAL) for name in ("pid", "trigger") for typed in either]
        wrong += [("pid", typed, errno.EINVAL) for typed in (b"0x10", b"4294967297", b"1.0")]
        wrong += [("trigger", b"time", errno.EINVAL), ("pid", b"2147483647", errno.ESRCH)]
        for name, typed, code in wrong:
            with self.assertRaises(OSError, msg=(name, typed)) as caught:
                put(name, typed)
            self.assertEqual(caught.exception.errno, code)
        self.assertEqual((int(get("pid")), get("trigger")), (self.subject.pid, "switch\n"))

    def test_a_parameter_out_of_range_fails_the_load(self):
        for parameter in ("buffer_kb=0", "buffer_kb=1048577", "frequency=0", "frequency=10001"):
            with self.assertRaisesRegex(AssertionError, "Invalid param"):
                support.run("insmod", support.module_path("ustack_sample"), parameter)

    def test_an_open_file_keeps_the_module_and_a_pending_request_does_not(self):
        self.start("syscall")
        self.act("call")
        with open(SAMPLE / "records"), self.assertRaisesRegex(AssertionError, "in use"):
            support.run("rmmod", "ustack_sample")
        # The subject is asleep in read(), for which it was asked.
        support.run("rmmod", "ustack_sample")
        self.assertFalse(SAMPLE.exists())
        self.act("call")


@support.needs_deferred
class CSample(WithSubject):
    def test_it_logs_the_stack_of_a_caller(self):
        self.enterContext(support.loaded("ustack_sample_c"))
        tid, shadow, log = self.act_and_read_log("sync")
        (cookie,) = re.findall(rf"ustack_sample_c: request (\w+) by {tid}\n", log)
        frames = re.findall(rf"ustack_sample_c: stack {cookie} #\d+ (\w+)\n", log)
        self.assertEqual([int(frame, 16) for frame in frames], shadow)

    def test_an_unknown_function_fails_the_load(self):
        with self.assertRaises(AssertionError):
            support.load("ustack_sample_c", symbol="no_such_function")
        self.assertFalse(support.is_loaded("ustack_sample_c"))


@support.needs_deferred
class Crate(WithSubject):
    def test_each_call_of_the_crate(self):
        self.addCleanup(support.unload, "ustack_test_crate")
        _, shadow, log = self.act_and_read_log(f"insmod {support.module_path('ustack_test_crate')}")
        said = re.findall(r"ustack_test_crate: (?!loading)(.*)", log)
        cookie = said[0].split()[-1]
        self.assertEqual(
            said,
            [
                f"Queued {cookie}",
                f"Repeated {cookie}",
                f"Queued {cookie}",
                f"registrations: 63, then {-errno.EBUSY}",
                f"addresses: {shadow} outermost",
                f"cut: {shadow[1:3]} depth",
                f"no guess: {shadow[:3]} no_rule",
                "frame 0: registers, exact true, trusted true",
                "frame 2: eh_frame, exact false, trusted true",
                f"frame 3: {GUESSED_BY}, exact false, trusted false",
                f"delivered {cookie}: {shadow} outermost",
            ],
        )
