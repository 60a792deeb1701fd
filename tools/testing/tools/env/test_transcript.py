# SPDX-License-Identifier: GPL-2.0
"""make test ends with the name and the account of each test that failed."""

import io
import unittest
from contextlib import redirect_stdout

from ustack_env.tally import Tally
from ustack_env.transcript import Transcript

CARGO = """\
test adds ... ok
test walks::ends ... FAILED
failures:
---- walks::ends stdout ----
thread 'walks::ends' panicked at tests/walks.rs:3:5:
failures:
    walks::ends
test result: FAILED. 1 passed; 1 failed; 2 ignored; 0 measured; 0 filtered out
test result: ok. 3 passed; 0 failed; 0 ignored; 0 measured; 0 filtered out
"""


def read(text, status):
    said = Transcript()
    for line in text.splitlines():
        said.read(line)
    said.end(status)
    return (said.passed, said.failed, said.skipped), said.failures, said.faults


class Failures(unittest.TestCase):
    def test_of_a_tally(self):
        tally = Tally()
        with redirect_stdout(io.StringIO()) as printed:
            tally.record("first", 1)
            tally.record("setUpClass (a.B)", 2, "one\ntwo")
            tally.record("third", 0, skip="not here")
            status = tally.finish()
        fault = ["FAIL setUpClass (a.B) (2.0 s)", "     | one", "     | two"]
        self.assertEqual(read(printed.getvalue(), status), ((1, 1, 1), ["setUpClass (a.B)"], fault))

    def test_of_cargo(self):
        self.assertEqual(read(CARGO, 101), ((4, 1, 2), ["walks::ends"], CARGO.splitlines()[3:5]))

    def test_of_a_run_that_names_no_test(self):
        for text, status, passed in [("panic", 1, 0), ("", 0, 0), ("2 passed, 0 failed", 125, 2)]:
            expected = (passed, 1, 0), [f"the run, with status {status}"], text.splitlines()
            self.assertEqual(read(text, status), expected)

    def test_a_good_run_has_none(self):
        self.assertEqual(read("ok   a (0.1 s)\n1 passed, 0 failed", 0), ((1, 0, 0), [], []))
