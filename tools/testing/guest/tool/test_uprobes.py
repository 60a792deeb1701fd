# SPDX-License-Identifier: GPL-2.0
"""The events that have uprobes reach all of their target, and harm nobody."""

import os
import re
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import support

from .server import (
    LEAKY,
    LEAKY_BYTES,
    PLUGIN_BYTES,
    ROUNDS,
    TIDY_BYTES,
    ServerTest,
    has_breakpoints,
    scrambled,
    state_of,
)
from .ustack import Folded, program, ustack

# Each event, with the weight that it gives to one call of leaky().
EVENTS = {"leak": LEAKY_BYTES, LEAKY: 1}
UPROBE_EVENTS = Path("/sys/kernel/tracing/uprobe_events")


@support.shared
class Reach(ServerTest):
    def test_more_threads_than_cpus(self):
        threads = 4 * os.cpu_count()
        for event, leaky, tidy in (
            ("alloc", LEAKY_BYTES, TIDY_BYTES),
            ("leak", LEAKY_BYTES, 0),
            (LEAKY, 1, 0),
        ):
            command = (program("server"), f"threads {threads}")
            done = ustack("record", "-e", event, "-o", self.folded, "--", *command)
            self.assertIn("lost: nothing", done.stderr)
            self.stacks = Folded(self.folded.read_text())
            self.assertHits("leaky", threads * ROUNDS * leaky)
            self.assertHits("tidy", threads * ROUNDS * tidy)

    def test_new_workers_need_nothing_from_the_tool(self):
        for event, weight in EVENTS.items():
            server = self.start_server()
            self.record("-e", event, "-p", server.pid)
            with self.tool_stopped():
                self.ask(server, "workers", 20)
                self.ask(server, "workers", 3, program("server"))
            self.finish()
            self.assertHits("leaky", 23 * weight)
        self.assertEqual(self.said.count("lost: nothing"), len(EVENTS), self.said)

    def test_a_process_whose_main_thread_has_exited(self):
        for event, weight in EVENTS.items():
            before, during = self.start_server(), self.start_server()
            self.ask(before, "retire")
            self.record("-e", event, "-p", f"{before.pid},{during.pid}")
            self.ask(during, "retire")
            for server in (before, during):
                self.ask(server, "leak")
                self.ask(server, "load", program("plugin-old.so"))
            self.finish()
            self.assertHits("leaky", 2 * weight)
            self.assertHits("use_plugin", 2 * PLUGIN_BYTES * (event == "leak"))

    def test_beside_another_tracers_return_probes(self):
        server = self.start_server()
        probes = ", ".join(f"uretprobe:libc:{it}" for it in ("malloc", "realloc"))
        script = f'{probes} {{ @ = count(); }} interval:ms:100 {{ printf("ready\\n"); }}'
        other = self.start("bpftrace", "-q", "-B", "line", "-p", server.pid, "-e", script)
        self.assertEqual(other.stdout.readline(), "ready\n")
        self.assertTrue(has_breakpoints(server.pid))
        self.record("-e", "alloc", "-p", server.pid)
        self.ask(server, "threads", 1)
        self.finish()
        self.assertHits("leaky", ROUNDS * LEAKY_BYTES)
        self.assertHits("tidy", ROUNDS * TIDY_BYTES)

    def test_a_setuid_program(self):
        privileged = shutil.copy(program("server"), self.here)
        os.chown(privileged, 65534, 65534)
        os.chmod(privileged, 0o4755)
        server = self.start_server()
        self.record("-e", "leak", "-p", server.pid)
        self.ask(server, "workers", 2, privileged)
        self.finish()
        self.assertHits("leaky", 2 * LEAKY_BYTES)

    def test_a_process_that_joins_the_cgroup_and_leaves_it(self):
        top = Path("/sys/fs/cgroup")
        cgroup = top / self.here.name
        cgroup.mkdir()
        self.addCleanup(cgroup.rmdir)
        for event, weight in EVENTS.items():
            file = "/libc.so" if event == "leak" else "/server"
            stays, leaves, other = (self.start_server() for _ in range(3))
            self.record("-e", event, "--cgroup", cgroup)
            for server in (stays, leaves):
                (cgroup / "cgroup.procs").write_text(str(server.pid))
                self.ask(server, "leak")
            self.assertFalse(has_breakpoints(other.pid, file))

            (top / "cgroup.procs").write_text(str(leaves.pid))
            support.wait_for(lambda it=(leaves.pid, file): not has_breakpoints(*it))
            for server in (stays, leaves, other):
                self.ask(server, "leak")
            self.finish()
            self.assertHits("leaky", 3 * weight)


@support.shared
class Writes(ServerTest):
    def test_a_library_that_is_overwritten_while_the_tool_is_stopped(self):
        plugin = self.install_plugin("old")
        for event, weight in (("alloc", PLUGIN_BYTES), (f"uprobe:{plugin}:je_malloc", 1)):
            self.install_plugin("old")
            server = self.start_server()
            self.record("-e", event, "-p", server.pid)
            self.assertEqual(self.ask(server, "load", plugin), scrambled())
            self.assertTrue(has_breakpoints(server.pid, "/plugin.so"))
            self.ask(server, "load")
            with self.tool_stopped():
                self.install_plugin("new")
                self.assertEqual(self.ask(server, "load", plugin), scrambled())

            # The new version gets probes of its own.
            support.wait_for(lambda pid=server.pid: has_breakpoints(pid, "/plugin.so"))
            self.assertEqual(self.ask(server, "load", plugin), scrambled())
            self.said = ""
            self.finish()
            self.assertEqual(self.stacks.weight("use_library"), 2 * weight, self.stacks)
            self.assertIn("1 (files, not probed all the time)", self.said)

    def test_a_library_that_is_open_for_writing_is_probed_once_it_is_closed(self):
        server = self.start_server()
        self.record("-e", "alloc", "-p", server.pid)
        plugin = self.install_plugin("old")
        with plugin.open("r+b"):
            self.ask(server, "load", plugin)
            self.read_until(f"allocations in {plugin} are missed: it is open for writing")
        support.wait_for(lambda: has_breakpoints(server.pid, "/plugin.so"))
        self.finish()
        self.assertIn("1 (files, not probed all the time)", self.said)

    def test_a_program_that_has_exited_keeps_no_filesystem_busy(self):
        support.run("mount", "-t", "tmpfs", "none", self.here)
        self.addCleanup(subprocess.run, ("umount", "--quiet", "--lazy", self.here))
        plugin, server = self.install_plugin("old"), self.start_server()
        job = self.start_server()
        self.here, mount = self.folder, self.here
        self.record("-e", "alloc", "-p", f"{server.pid},{job.pid}", "--every", "1h")
        self.ask(job, "load", plugin)
        job.communicate()

        def unmounts():
            self.end_period()
            return subprocess.run(("umount", mount), capture_output=True).returncode == 0

        support.wait_for(unmounts)
        self.stop()

    def test_a_function_in_a_library_that_is_replaced(self):
        plugin = self.install_plugin("old")
        server = self.start_server()
        self.record("-e", f"uprobe:{plugin}:je_malloc", "-p", server.pid)
        plugin.unlink()
        self.ask(server, "load", self.install_plugin("new"))
        support.wait_for(lambda: has_breakpoints(server.pid, "/plugin.so"))
        self.assertEqual(self.ask(server, "load", plugin), scrambled())
        self.finish()
        self.assertWeighs("use_plugin;je_malloc", 1, 2)
        self.assertIn("1 (files, not probed all the time)", self.said)

    def test_a_library_that_comes_and_goes_between_two_looks_is_counted(self):
        plugin = self.install_plugin("old")
        self.record("-e", f"uprobe:{plugin}:je_malloc", "-p", self.start_server().pid)
        with self.tool_stopped():
            plugin.unlink()
            self.install_plugin("new").unlink()
        self.finish()
        self.assertIn("1 (files, not probed all the time)", self.said)

    def test_a_link_that_is_pointed_at_a_new_version_and_back(self):
        link, server = self.here / "link.so", self.start_server()
        old, new = (shutil.copy(program(f"plugin-{it}.so"), self.here) for it in ("old", "new"))
        link.symlink_to(old)
        self.record("-e", f"uprobe:{link}:je_malloc", "-p", server.pid, "--every", "1h")
        for version in (new, old):
            link.unlink()
            link.symlink_to(version)
            self.ask(server, "load", link)
            support.wait_for(lambda it=version: has_breakpoints(server.pid, it))
        self.end_period()
        self.assertIn("1 (files, not probed all the time)", self.said)

        # The old version is not probed twice. The tool looks at the link twice a second.
        until = time.monotonic() + 2
        while time.monotonic() < until:
            self.ask(server, "use")
            self.assertEqual(Folded(self.end_period().read_text()).weight(), 1)
        self.stop()

    def test_a_library_that_is_overwritten_in_the_layer_below_an_overlay(self):
        plugin = self.install_plugin("old")
        merged, empty = (Path(tempfile.mkdtemp(dir=self.folder)) for _ in range(2))
        support.run("mount", "-t", "overlay", "-o", f"lowerdir={self.here}:{empty}", "none", merged)
        self.addCleanup(support.run, "umount", "--lazy", merged)
        for event in ("alloc", f"uprobe:{merged}/plugin.so:je_malloc"):
            self.install_plugin("old")
            server = self.start_server()
            self.record("-e", event, "-p", server.pid)
            self.ask(server, "load", merged / "plugin.so")
            self.assertTrue(has_breakpoints(server.pid, "/plugin.so"))
            self.ask(server, "load")
            self.install_plugin("new")
            self.assertEqual(self.ask(server, "load", plugin), scrambled())
            self.finish()


class Machine(ServerTest):
    def test_a_library_that_is_overwritten_under_two_tools(self):
        self.record("-e", "alloc", "-a")
        first = self.tool
        self.start_tool("-e", "alloc", "-a", "-o", "second.folded")
        for version in ("old", "new"):
            printed = support.run(program("server"), f"load {self.install_plugin(version)}")
            self.assertEqual(int(printed), scrambled())
        self.stop()
        self.tool = first
        self.finish()

        for name in ("out", "second"):
            self.stacks = Folded((self.here / f"{name}.folded").read_text())
            self.assertHits("use_library", 2 * PLUGIN_BYTES)
            self.assertHits("", 0, thread="ustack")
        self.assertNotRegex(self.said, "probed late|return not seen")

    def test_a_tool_that_is_killed_leaves_no_uprobes(self):
        server = self.start_server()
        self.record("-e", "alloc", "-p", server.pid)
        self.assertTrue(has_breakpoints(server.pid) and UPROBE_EVENTS.read_text())
        self.tool.kill()
        support.wait_for(lambda: not UPROBE_EVENTS.read_text(), "the uprobes to go")
        self.assertFalse(has_breakpoints(server.pid))

        # What is left if the guard is killed too goes with the next recording.
        self.record("-e", "alloc", "-p", server.pid)
        guard = int(support.run("pgrep", "--parent", self.tool.pid))
        os.kill(guard, signal.SIGKILL)
        support.wait_for(lambda: state_of(guard) == "Z", "the guard to die")
        self.finish()
        self.assertIn("1 (files, not probed all the time)", self.said)
        self.assertTrue(UPROBE_EVENTS.read_text())
        support.run("ustack", "record", "-e", LEAKY, "--", "true")
        self.assertEqual(UPROBE_EVENTS.read_text(), "")

    def test_a_crowd_that_outlives_the_recording_keeps_no_breakpoints(self):
        crowd = [self.start(program("server")) for _ in range(40)]
        other = self.start_server()
        for server in crowd:
            server.stdout.readline()
        self.record("-e", LEAKY, "-p", ",".join(str(it.pid) for it in crowd))
        for server in (*crowd, other):
            self.ask(server, "leak")
        self.assertFalse(has_breakpoints(other.pid, "/server"))
        self.finish()
        self.assertHits("leaky", len(crowd))
        self.assertFalse([it for it in (*crowd, other) if has_breakpoints(it.pid, "/server")])

    def test_events_that_are_in_use_are_not_deleted(self):
        """Before Linux 7.3 that crashes the kernel, if they have several uprobes."""
        server = self.start_server()
        self.record("-e", "leak", "-p", server.pid)
        defined = UPROBE_EVENTS.read_text()
        subprocess.run(("perf", "probe", "--del", "*"), capture_output=True)
        support.run("ustack", "record", "-e", LEAKY, "--", "true")
        self.assertEqual(UPROBE_EVENTS.read_text(), defined)
        self.ask(server, "leak")

        # Another tracer may still have one when the recording ends.
        event = re.search(r"p:(\w+)/(file\w+)", defined).expand(r"\1:\2")
        perf = self.start("perf", "stat", "-o", "/dev/null", "-e", event, "sh", "-c", "echo; cat")
        perf.stdout.readline()
        self.finish()
        self.assertHits("leaky", LEAKY_BYTES)
        self.assertEqual(UPROBE_EVENTS.read_text().splitlines(), defined.splitlines()[1:])
        perf.communicate()
        support.run("ustack", "record", "-e", LEAKY, "--", "true")
        self.assertEqual(UPROBE_EVENTS.read_text(), "")

    def test_tracefs_need_not_be_mounted(self):
        hide = 'for it in /sys/kernel/{tracing,debug}; do mount -t tmpfs none $it; done; exec "$@"'
        record = ("ustack", "record", "-e", LEAKY, "-o", self.folded, "--")
        command = ("unshare", "--mount", "bash", "-ec", hide)
        support.run(*command, "sh", *record, program("server"), "leak")
        self.assertEqual(Folded(self.folded.read_text()).weight("leaky"), 1)


class Waits(ServerTest):
    """A process that maps a new file waits for the tool to look for allocators in it."""

    def assertWaitsOnce(self, server):
        """With this priority, all the time that it does not run is sleep."""
        os.sched_setscheduler(server.pid, os.SCHED_FIFO, os.sched_param(2))
        self.assertLessEqual(self.ask(server, "map", 20), 1000)

    def test_a_stopped_tool_delays_a_process_by_a_second_at_most(self):
        server = self.start_server()
        self.record("-e", "alloc", "-p", server.pid)
        with self.tool_stopped():
            self.assertWaitsOnce(server)
        self.finish()
        self.assertIn("lost: 20 (starts of processes or libraries, probed late)", self.said)

    def test_a_starved_tool_delays_a_process_by_a_second_at_most(self):
        server = self.start_server()
        self.record("-e", "alloc", "-p", server.pid)
        hog = self.start(
            "taskset", "1", "chrt", "--fifo", "1", "sh", "-c", "echo; while :; do :; done"
        )
        hog.stdout.readline()
        os.sched_setaffinity(self.tool.pid, {0})
        self.assertWaitsOnce(server)
        hog.kill()
        self.finish()

    def test_real_time_tasks_let_the_tool_run(self):
        """They have the tool's one CPU, so they must sleep for it to get anywhere."""
        command = ("chrt", "--fifo", "1", program("server"), "map 3", "leak")
        record = ("ustack", "record", "-e", "leak", "-o", self.folded, "--")
        done = subprocess.run(("taskset", "1", *record, *command), capture_output=True, text=True)
        self.assertIn("lost: nothing", done.stderr)
        self.assertEqual(Folded(self.folded.read_text()).weight("leaky"), LEAKY_BYTES)
