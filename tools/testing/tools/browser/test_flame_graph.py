# SPDX-License-Identifier: GPL-2.0
"""The tool's flame graph, in a real browser."""

import html
import json
import re
import shutil
import unittest

from install.commands import run, scratch

# Loads the picture, clicks on a frame and searches, and reports what is then to be seen.
PAGE = """<!DOCTYPE html><meta charset="utf-8"><pre></pre>
<object data="out.svg" width="1200" onload="setTimeout(look, 100, this)"></object>
<script>
function look(object) {
  const picture = object.contentDocument;
  const boxes = [...picture.querySelectorAll("#frames > g")];
  const box = start => boxes.find(g => g.querySelector("title").textContent.startsWith(start));
  const width = g => g.querySelector("rect").getBoundingClientRect().width;
  const share = start => Math.round(17 * width(box(start)) / width(box("all (")));
  const seen = {jit: share("jit "), cut: share("[cut: "), guess: share("? main")};

  object.contentWindow.search("oddly");
  seen.matched = picture.getElementById("matched").textContent;
  box("jit ").dispatchEvent(new MouseEvent("click", {bubbles: true}));
  seen.zoomed = share("jit ");
  seen.label = box("jit ").querySelector("text").textContent.trim();
  document.querySelector("pre").textContent = JSON.stringify(seen);
}
</script>
"""


class FlameGraph(unittest.TestCase):
    def test_chromium_draws_searches_and_zooms_it(self):
        folder = scratch(self)
        run("make", "test-programs", "DIRS=tool")
        record = "ustack record -e syscalls:sys_enter_getppid --max-stack 20 -o build/names.svg"
        run("tools/vm", "--", *record.split(), "--", "build/testing/tool/names")
        shutil.move("build/names.svg", folder / "out.svg")
        (folder / "page.html").write_text(PAGE)

        # Root cannot have Chromium's sandbox. No name resolves, so it talks to nobody.
        page = run(
            *"tools/env --with browser chromium --headless --no-sandbox --disable-gpu".split(),
            *("--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"),
            *("--allow-file-access-from-files", "--virtual-time-budget=5000"),
            *(f"--user-data-dir={folder}/profile", "--dump-dom", f"file://{folder}/page.html"),
        )
        seen = re.search("<pre>(.+)</pre>", page)
        self.assertTrue(seen, page)

        # names.c makes 17 hits.
        expected = {"jit": 3, "cut": 7, "guess": 2, "zoomed": 17, "matched": "Matched: 29.4%"}
        label = r'jit <b>&"\x1b\xff:x'
        self.assertEqual(json.loads(html.unescape(seen[1])), {**expected, "label": label})
