# SPDX-License-Identifier: GPL-2.0
"""What a full buffer loses is read again, and spoils no later period."""

import os
import shutil
from pathlib import Path

import support

from .server import ServerTest
from .ustack import HIT, Folded, program

# Each mapping's record has over 150 bytes, and the ring has 4 MiB for each CPU.
FLOOD = os.cpu_count() * (4 << 20) // 150


@support.shared
class Overflow(ServerTest):
    def test_later_periods_have_the_new_mappings_and_hold_no_file_of_the_dead(self):
        mount = self.here / "mount"
        mount.mkdir()
        support.run("mount", "-t", "tmpfs", "none", mount)
        job = self.start(shutil.copy(program("server"), mount))
        job.stdout.readline()
        server = self.start_server()
        self.ask(server, "load", program("plugin-old.so"))
        self.record("-e", HIT, "-p", f"{server.pid},{job.pid}", "--every", "1h")

        with self.tool_stopped():
            self.ask(server, "flood", FLOOD)
            # Smaller records use up the room that is left.
            self.ask(server, "threads", 8)
            job.kill()
            job.wait()
            self.ask(server, "load", program("plugin-new.so"))
        self.end_period()
        self.assertIn("(notes of tasks and mappings, buffer full)", self.said)

        self.ask(server, "use")
        self.stacks = Folded(self.end_period().read_text())
        self.assertHits("use_plugin;new_code", 1)
        self.assertHits("", 1)
        support.wait_for(lambda: self.end_period() and not self.holds(mount))
        support.run("umount", mount)
        self.stop()

    def holds(self, folder: Path) -> bool:
        descriptors = Path(f"/proc/{self.tool.pid}/fd").iterdir()
        return any(it.resolve().is_relative_to(folder) for it in descriptors)
