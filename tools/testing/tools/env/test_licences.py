# SPDX-License-Identifier: GPL-2.0
"""The check of the crates' licences refuses what could not be passed on."""

import subprocess
import tempfile
import unittest
from pathlib import Path

from ustack_env.cache import CHECKOUT


class Licences(unittest.TestCase):
    def check(self, ours, theirs, text="Their notice."):
        """Run the check on a crate that has one dependency."""
        top = Path(self.enterContext(tempfile.TemporaryDirectory()))
        for folder, name, licence, more in [
            (top, "ours", ours, '[dependencies]\ntheirs.path = "theirs"'),
            (top / "theirs", "theirs", theirs, ""),
        ]:
            (folder / "src").mkdir(parents=True)
            (folder / "src/lib.rs").touch()
            manifest = f'[package]\nname = "{name}"\nlicense = "{licence}"\n{more}'
            (folder / "Cargo.toml").write_text(manifest)
        if text:
            (top / "theirs/LICENSE").write_text(text)
        subprocess.run(["cargo", "generate-lockfile", "--quiet", "--offline"], cwd=top, check=True)
        command = [CHECKOUT / "tools/install/crate-licences", top / "Cargo.toml"]
        return subprocess.run(command, capture_output=True, text=True)

    def test_an_allowed_choice_passes_with_its_notice(self):
        done = self.check("GPL-2.0-only OR MIT", "(LGPL-2.1-only OR Zlib) AND CDDL-1.0")
        self.assertEqual(done.returncode, 0, done.stderr)
        self.assertIn("Their notice.", done.stdout)

    def test_refusals(self):
        for said, *licences in [
            ("ours: the licence GPL-2.0-only is not", "GPL-2.0-only", "CDDL-1.0"),
            ("theirs: the licence", "MIT", "(MIT OR Zlib) AND GPL-3.0-only"),
            ("theirs: has no licence text", "MIT", "Apache-2.0", ""),
        ]:
            with self.subTest(said):
                done = self.check(*licences)
                self.assertEqual((done.returncode, done.stdout), (1, ""))
                self.assertIn(said, done.stderr)
