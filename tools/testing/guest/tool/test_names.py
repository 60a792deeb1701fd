# SPDX-License-Identifier: GPL-2.0
"""ustack record: names, and the formats that carry them."""

import re
import shutil
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

import support

from .ustack import HIT, SHOP, Folded, ToolTest, program, ustack

# The innermost kernel frame of a hit.
SYSCALL = {"x86_64": "do_syscall_64_[k]", "arm64": "el0_svc_common*_[k]"}[support.ARCH]
ODD_THREAD = r"a;b\x0a</g>&\xff 1"
ODD_FUNCTION = r'jit <b>&"\x1b\xff;x'

# Each copy of shop.cc has a name of its own, which becomes its thread's.
SCRIPT = """
set -e
$P/names
for i in 1 2 3 4 5 6 7 8 9 10; do $P/shop; done
$P/shop-linked
cp $P/shop rebuilt; ./rebuilt; sleep 1; rm rebuilt; cp $P/shop-static rebuilt; ./rebuilt
unshare --mount --pid --fork sh -ec '
    mount -t overlay -o lowerdir=image:empty none root
    chroot root /bin/contained'
# The checkout may be in /tmp, which is about to be covered.
cp $P/shop-by-id $P/shop-by-id.debug $P/names .
unshare --mount --pid --fork sh -ec '
    mount -t tmpfs none /tmp
    mount -t tmpfs none /usr/lib/debug
    cp shop-by-id /tmp
    cp names /tmp/contained-jit
    install -D shop-by-id.debug /usr/lib/debug/.build-id/ab/0123456789.debug
    /tmp/shop-by-id
    /tmp/contained-jit
    sleep 1'
"""


@support.shared
class Names(ToolTest):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        support.load("overlay")
        for name in ("image/bin", "empty", "root"):
            (cls.folder / name).mkdir(parents=True)
        Path("/usr/lib/debug").mkdir(exist_ok=True)
        shutil.copy(program("shop-static"), cls.folder / "image/bin/contained")

        script = ("env", f"P={Path(program('shop')).parent}", "sh", "-c", SCRIPT)
        done = ustack("record", "-e", HIT, "-o", cls.folded, "--", *script, cwd=cls.folder)
        assert done.returncode == 0, done.stderr
        cls.stacks = Folded(cls.folded.read_text())

    def test_brief_processes_have_demangled_and_inlined_names(self):
        self.assertHits(f"_start;*;{SHOP};*;{SYSCALL}", 10, thread="shop")
        self.assertHits(f"{SYSCALL};*", 0)

    def test_a_file_that_was_replaced(self):
        self.assertHits(SHOP, 2, thread="rebuilt")

    def test_a_container_that_has_gone(self):
        self.assertHits(SHOP, 1, thread="contained")

    def test_separate_debug_files(self):
        self.assertHits(SHOP, 1, thread="shop-linked")
        self.assertHits(SHOP, 1, thread="shop-by-id")

    def test_generated_code_has_the_names_of_its_perf_map(self):
        frames = f"? through_generated_code;{ODD_FUNCTION.replace(';', ':')};hit_times"
        self.assertHits(frames, 3, thread="names")
        self.assertHits(frames, 3, thread="contained-jit")

    def test_a_guessed_frame_is_marked(self):
        self.assertHits("? main;without_table;hit_times", 2, thread="names")

    def test_a_cut_stack_says_why(self):
        self.assertHits("[cut: depth limit];recurse", 7, thread="names")

    def test_an_odd_thread_name_stays_one_field(self):
        self.assertHits("oddly_named", 10, thread=r"a:b\x0a</g>&\xff_1")


@support.shared
class Formats(ToolTest):
    def record(self, name):
        path = self.folder / name
        path.write_bytes(bytes(1 << 20))
        both = ("sh", "-c", "$0; $1", program("names"), program("shop"))
        support.run("ustack", "record", "-e", HIT, "--max-stack", 20, "-o", path, "--", *both)
        return path

    def test_the_flame_graph_is_xml_with_a_box_for_each_frame(self):
        titles = ElementTree.parse(self.record("out.svg")).findall(".//{*}g/{*}title")
        boxes = {re.fullmatch(r"(.*) \((\d+) hits, .*", title.text).groups() for title in titles}
        expected = {
            (ODD_FUNCTION.replace(";", ":"), "3"),
            (r"a:b\x0a</g>&\xff_1", "5"),
            ("? main", "2"),
            ("[cut: depth limit]", "7"),
            ("shop::Till<int>::ring", "1"),
        }
        self.assertEqual(expected - boxes, set(), boxes)

    @support.needs_toolchain
    def test_go_reads_the_pprof_file(self):
        pprof = ("go", "tool", "pprof", "-symbolize=none", "-traces", self.record("out.pb.gz"))
        traces = re.split(r"-+\+-+\n", support.run(*pprof))[1:-1]
        found = Counter()
        for trace in traces:
            label = re.search("thread:  .*", trace)[0]
            first, *frames = map(str.strip, re.sub(r"(?m)^ *\w+:  .*\n", "", trace).splitlines())
            hits, innermost = first.split(maxsplit=1)
            found.update(dict.fromkeys((label, innermost, *frames), int(hits)))
        expected = {
            ODD_FUNCTION: 3,
            f"thread:  {ODD_THREAD}": 5,
            "? main": 2,
            "[cut: depth limit]": 7,
            "shop::Till<int>::ring (inline)": 1,
        }
        self.assertEqual({line: found[line] for line in expected}, expected, found)

    @support.stock_only
    @support.needs_toolchain
    def test_the_first_mapping_of_a_pprof_file_is_the_main_program(self):
        path, waits = self.folder / "main.pb.gz", self.start_waits()
        # Each stack is cut to a frame in libc, so the program is in none.
        for name, *target in [
            ("waits", "-e", "off-cpu", "-d", 0.1, "-p", waits.pid),
            ("shop", "-e", "syscalls:sys_enter_exit_group", "--", "env", program("shop")),
        ]:
            support.run("ustack", "record", "--max-stack", 1, "-o", path, *target)
            raw = support.run("go", "tool", "pprof", "-symbolize=none", "-raw", path)
            build_id = re.search(r"Build ID: (\w+)", support.run("readelf", "-n", program(name)))[1]
            self.assertRegex(raw, rf"\nMappings\n1: \S+ \S+/{name} {build_id} .*\n2: ")
