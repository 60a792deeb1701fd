# SPDX-License-Identifier: GPL-2.0
"""Python's functions among the native frames.

The classes at the end are for Debian's Python, and for each prefix in USTACK_PYTHONS.
"""

import gzip
import json
import os
import re
import shutil
import struct
import sys
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

import support

from .ustack import FUTEX, HIT, READ, Folded, ToolTest, program, ustack, waits_for_input

SCRIPTS = Path(__file__).with_name("python")
EVALUATOR = "_PyEval_EvalFrameDefault"
IN_SCRIPT = re.compile(r"(.+) \([^()]+\)")

# What each function of busy.py calls.
CALLS = {
    "<module>": ["main"],
    "main": ["sorts", "consumes", "calls_c", "collects", "even", "odd"],
    "sorts": ["key"],
    "key": ["leaf"],
    "consumes": ["produce"],
    "produce": ["leaf"],
    "calls_c": ["bounce"],
    "bounce": ["called_back"],
    "called_back": ["leaf"],
    "collects": ["Node.__init__"],
    "Node.__init__": ["leaf"],
    "made_0": ["leaf"],
    "made_1": ["leaf"],
}


def paths(name):
    """Each stack that busy.py can have from this function on."""
    yield (name,)
    if name in ("even", "odd"):
        made = f"made_{int(name == 'odd')}"
        rests = [("replaces", *rest) for rest in [(), ("<module>",), *paths(made)]]
    else:
        rests = [rest for callee in CALLS.get(name, []) for rest in paths(callee)]
    yield from ((name, *rest) for rest in rests)


def script_frames(stack):
    return ";".join(frame for frame in stack.split(";") if IN_SCRIPT.fullmatch(frame))


def script(name):
    return ["-S", SCRIPTS / name, program("libbounce.so")]


def dumped(text):
    """The Python frames of each thread, innermost first."""
    frame = re.compile(r"^#\d+ +0x\w+ (.+) at (.+\.py):(\d+)$", re.MULTILINE)
    threads = re.split(r"^Thread (\d+) ", text, flags=re.MULTILINE)[1:]
    return {
        int(tid): [(name, file, int(line)) for name, file, line in frame.findall(frames)]
        for tid, frames in zip(threads[::2], threads[1::2], strict=True)
    }


class PythonTest(ToolTest):
    python = Path(sys.executable).resolve()

    def start_asleep(self, *command):
        process = self.start(*(command or [self.python]), *script("asleep.py"))
        self.serve(process)
        return process

    def serve(self, process):
        process.stdin.write("\n")
        process.stdin.flush()
        self.assertEqual(process.stdout.readline(), "served\n")

    def wait_until_asleep(self, pid):
        def is_asleep():
            calls = (
                path.read_text().split() for path in Path(f"/proc/{pid}/task").glob("*/syscall")
            )
            # A wait for the GIL has a timeout, and that for the lock has none.
            kinds = sorted(call[0] + (call[4] if call[0] == FUTEX else "") for call in calls)
            return kinds == [READ, READ, f"{FUTEX}0x0"]

        support.wait_for(is_asleep, "the threads to sleep")

    def record(self, *arguments, event=HIT, **options):
        done = ustack("record", "-e", event, "-o", self.folded, *arguments, **options)
        self.assertEqual(done.returncode, 0, done.stderr)
        self.stacks, self.summary = Folded(self.folded.read_text()), done.stderr
        return done

    def assertKnownStacks(self, *command, **options):
        done = self.record("--", *command, *script("known.py"), **options)
        found = Counter()
        for stack, hits in self.stacks.stacks:
            found[script_frames(stack)] += hits
            self.assertNotIn(EVALUATOR, stack)
        expected = Counter(done.stdout.splitlines())
        self.assertGreater(expected.total(), 70)
        self.assertEqual((found - expected, expected - found), ({}, {}), self.summary)
        self.assertIn("100.0% of user stacks whole", self.summary)
        self.assertNotIn("no Python", self.summary)
        # On arm64, ffi_call() ends with a jump, and so has no frame.
        ffi = "ffi_call" if support.ARCH == "x86_64" else "libffi.so*"
        self.assertHits(f"*;calls_c (*;{ffi};*;bounce;rebound;*;called_back (*;hit (*", 1)


class EachVersion:
    library: Path

    def test_stacks_are_those_that_python_gives(self):
        self.assertKnownStacks(self.python)

    def test_the_same_as_a_library(self):
        home = {**os.environ, "PYTHONHOME": str(self.python.parents[1])}
        self.assertKnownStacks(program("embedder"), self.library, env=home)

    def test_samples_of_a_busy_script_follow_its_calls(self):
        busy = self.start(self.python, *script("busy.py"))
        self.assertEqual(busy.stdout.readline(), "ready\n")
        stat, ticks = Path(f"/proc/{busy.pid}/stat"), support.scale(200, 2000)

        def used():
            return sum(map(int, stat.read_text().split()[13:15]))

        with self.recording("-p", busy.pid):
            start = used()
            # Time alone brings few samples on a busy host, and work alone on a fast one.
            print(file=busy.stdin, flush=True)
            self.assertEqual(busy.stdout.readline(), "worked\n")
            support.wait_for(lambda: used() > start + ticks, "the script to run")
        now = dumped(ustack("dump", busy.pid).stdout)[busy.pid]
        busy.kill()

        possible, found = set(paths("<module>")), Counter()
        for stack, samples in self.stacks.stacks:
            frames = [f for f in stack.split(";") if f == "bounce" or IN_SCRIPT.fullmatch(f)]
            found[tuple(frame.partition(" (")[0] for frame in frames)] += samples
        wrong = {path: samples for path, samples in found.items() if path not in possible}
        print(f"{found.total()} samples, not right: {wrong}", file=sys.stderr, flush=True)
        self.assertGreater(found.total(), 300)
        self.assertLessEqual(sum(wrong.values()), found.total() / 100, f"{wrong} {self.summary}")
        self.assertEqual(set(wrong) - {(), ("bounce",)}, set())
        self.assertEqual({path[2] for path in found if path[2:]}, set(CALLS["main"]))
        self.assertLessEqual(self.stacks.weight("[cut: *"), found.total() / 100)
        self.assertEqual([name for name, _, _ in now[-2:]], ["main", "<module>"])

    @support.needs_toolchain
    def test_dump_agrees_with_py_spy(self):
        asleep = self.start_asleep()
        self.wait_until_asleep(asleep.pid)
        done = ustack("dump", asleep.pid)
        spied = json.loads(support.run("py-spy", "dump", "--json", "--pid", asleep.pid))

        self.assertEqual(done.stderr, "")
        self.assertRegex(done.stdout, r"(?s) called_back at .* rebound .* bounce .* calls_c at ")
        self.assertIn(" Queue.take at ", done.stdout)
        self.assertNotIn(EVALUATOR, done.stdout)
        theirs = [[(f["name"], f["filename"], f["line"]) for f in t["frames"]] for t in spied]
        self.assertEqual(sorted(map(len, theirs)), [2, 2, 3])
        self.assertCountEqual(dumped(done.stdout).values(), theirs)

    def test_damaged_frames_give_the_native_stack(self):
        damaged = self.start(self.python, *script("damaged.py"))
        support.wait_for(lambda: waits_for_input(damaged.pid), "the script to start")
        with self.recording("-e", HIT, "-p", damaged.pid):
            damaged.stdin.write("\n")
            damaged.stdin.flush()
            self.assertEqual(damaged.stdout.readline(), "done\n")
        self.assertIn("no Python frames: 8 (structures torn or unreadable)\n", self.summary)
        self.assertHits(f"_start;*;{EVALUATOR}", 8)
        self.assertHits("damaged (*", 0)
        [deep] = (stack for stack, _ in self.stacks.stacks if "descend" in stack)
        self.assertEqual(deep.count(";descend ("), 1998)
        self.assertIn(";[cut: depth limit];descend (", deep)

        support.wait_for(lambda: waits_for_input(damaged.pid), "the script to sleep")
        done = ustack("dump", damaged.pid)
        self.assertEqual(dumped(done.stdout), {damaged.pid: []})
        self.assertIn(EVALUATOR, done.stdout)
        self.assertIn("no Python frames: 1 (structures torn or unreadable)\n", done.stderr)


@support.shared
@support.stock_only
class Uses(PythonTest):
    HITS = ("-Sc", "import os\ndef a(): b()\ndef b(): os.getppid()\na()")

    def test_waits_in_a_container_that_was_running(self):
        inside = f"mount -t tmpfs none /mnt; cp {self.python} /mnt/app; exec /mnt/app $0 $@"
        box = ("unshare", "--pid", "--fork", "--kill-child", "--mount-proc", "sh", "-ec", inside)
        outer = self.start_asleep(*box)
        pid = int(Path(f"/proc/{outer.pid}/task/{outer.pid}/children").read_text())
        self.wait_until_asleep(pid)
        with self.recording("-e", "off-cpu", "-p", pid):
            self.serve(outer)

        found = {re.sub(r":\d+", "", script_frames(stack)) for stack, _ in self.stacks.stacks}
        expected = ("<module>;serve", "wörker;Queue.take", "calls_c;called_back;lines")
        self.assertEqual(found, {re.sub("(?=;|$)", " (asleep.py)", it) for it in expected})
        self.assertNotIn("no Python", self.summary)

    def test_locks(self):
        asleep = self.start_asleep()
        self.wait_until_asleep(asleep.pid)
        with self.recording("-e", "lock", "-p", asleep.pid):
            pass
        found = [script_frames(stack) for stack, _ in self.stacks.stacks]
        self.assertEqual(found, ["wörker (asleep.py:18);Queue.take (asleep.py:14)"])

    def test_uprobes_and_allocations(self):
        self.record("--", self.python, *self.HITS, event="uprobe:libc.so.6:getppid")
        self.assertHits("<module> (<string>:4);a (<string>:2);b (<string>:3);*;getppid", 1)

        source = "import sys\ndef a(): bytearray(1234566)\nprint(flush=1); sys.stdin.read(); a()"
        waiting = self.start(self.python, "-Sc", source)
        waiting.stdout.readline()
        with self.recording("-e", "alloc", "-p", waiting.pid):
            waiting.communicate("")
        self.assertHits("<module> (<string>:3);a (<string>:2)", 1234567)

    def test_each_of_many_brief_processes_in_a_flame_graph(self):
        svg = self.folder / "out.svg"
        loop = ("sh", "-c", 'for i in 1 2 3 4 5; do "$0" "$@"; done', self.python, *self.HITS)
        self.assertEqual(ustack("record", "-e", HIT, "-o", svg, "--", *loop).returncode, 0)

        root = ElementTree.parse(svg).getroot()
        boxes = [(g.find("{*}title"), g.find("{*}rect")) for g in root.iterfind(".//{*}g")]
        fills = {
            title.text.partition(",")[0]: rect.get("fill")
            for title, rect in boxes
            if title is not None
        }
        cool = {
            name for name, fill in fills.items() if re.match(r"rgb\((9|1[012])\d,2\d\d,2", fill)
        }
        frames = ("<module> (<string>:4)", "a (<string>:2)", "b (<string>:3)")
        self.assertEqual(cool, {f"{frame} (5 hits" for frame in frames})
        self.assertIn("teal: Python", "".join(root.itertext()))

    def test_pprof_has_the_name_and_the_whole_path(self):
        path, source = self.folder / "out.pb.gz", self.folder / "job.py"
        source.write_text("import os\nclass Job:\n def run(): os.getppid()\nJob.run()")
        ustack("record", "-e", HIT, "-o", path, "--", self.python, "-S", source)
        for text in (b"Job.run", bytes(source)):
            self.assertIn(bytes([len(text)]) + text, gzip.decompress(path.read_bytes()))

    def test_native_leaves_the_script_out(self):
        self.record("--native", "--", self.python, *self.HITS)
        self.assertHits(EVALUATOR, 1)
        self.assertNotIn("<string>", str(self.stacks))
        self.assertNotIn("Python", self.summary)
        done = ustack("dump", "--native", os.getpid())
        self.assertEqual(dumped(done.stdout)[os.getpid()], [])
        self.assertIn(EVALUATOR, done.stdout)

    def test_the_limits_on_frames_count_the_scripts(self):
        deep = ("-Sc", "import os\ndef f(n): f(n - 1) if n else os.getppid()\nf(50)")
        self.record("--stack-skip", 20, "--max-stack", 3, "--", self.python, *deep)
        [(stack, _)] = self.stacks.stacks
        user = [frame for frame in stack.split(";")[1:] if not frame.endswith("_[k]")]
        self.assertEqual(user, ["[cut: depth limit]", *["f (<string>:2)"] * 3])

    def test_an_unknown_version_is_named_in_the_summary(self):
        future = Path(shutil.copy(self.python, self.folder / "future"))
        symbols = support.run("nm", "-D", future)
        address = int(re.search(r"(\w+) \w Py_Version$", symbols, re.MULTILINE)[1], 16)
        segments = re.findall(r"LOAD +(\w+) (\w+)", support.run("readelf", "-lW", future))
        offset = [
            address - int(at, 16) + int(o, 16) for o, at in segments if int(at, 16) <= address
        ]
        with future.open("r+b") as file:
            os.pwrite(file.fileno(), struct.pack("<Q", 0x036300F0), offset[-1])

        self.record("--", future, *self.HITS)
        self.assertHits(EVALUATOR, 1)
        self.assertIn(
            f"no Python frames: 1 (CPython 3.99 is not supported: {future})", self.summary
        )


@support.shared
@support.stock_only
class Debian(EachVersion, PythonTest):
    library = Path("libpython{}.{}.so.1.0".format(*sys.version_info))


class Unsupported:
    def test_stacks_are_native_and_the_summary_says_why(self):
        self.record("--", self.python, *Uses.HITS)
        self.assertNotIn("<string>", str(self.stacks))
        self.assertRegex(self.summary, r"no Python frames: 1 \(.*CPython.* is not supported: /")


for prefix in map(Path, filter(None, os.environ.get("USTACK_PYTHONS", "").split(":"))):
    python = (prefix / "bin/python3").resolve()
    version = python.name.removeprefix("python")
    is_supported = version in ("3.11", "3.12", "3.13", "3.14") and not [
        *prefix.glob("lib/python*t")
    ]
    name = "Conda_" + re.sub(r"\W", "_", prefix.name.rpartition("-")[0])
    attributes = {"python": python, "library": prefix / f"lib/libpython{version}.so.1.0"}
    globals()[name] = type(
        name, (EachVersion if is_supported else Unsupported, PythonTest), attributes
    )
