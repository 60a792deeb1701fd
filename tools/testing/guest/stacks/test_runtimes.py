# SPDX-License-Identifier: GPL-2.0
"""Go and LuaJIT, whose code has no tables or wrong ones, against the calls that they make."""

import re
import unittest

import support

from . import perf, phases

GO_OUTSIDE = ["main.main", "runtime.main", "runtime.goexit"]
# glibc's two frames have no names.
LUA_OUTSIDE = ["main", "*", "*", "_start"]
SWITCHES = ("runtime.morestack_noctxt", "runtime.morestack", "gogo")
GROWING = re.compile(r" runtime\.(newstack|copystack|adjustframe|stackalloc|stackfree)\b")
GROWN = re.compile(
    r"(\S+ )*runtime.newstack runtime.morestack"
    r"( (main.deep )*main.grower( main.main.gowrap1)? runtime.goexit)?"
)


@support.x86_only
@support.stock_only
@support.shared
class Steps(unittest.TestCase):
    def check(self, steps, is_right, fewest):
        wrong = [step for step in steps if not is_right(step)]
        # One example for each function.
        examples = {step.function or step.file: step for step in reversed(wrong)}.values()
        if wrong:
            heading = f"{len(wrong)} of {len(steps)} steps are wrong, such as"
            self.fail("\n".join([heading, *map(str, list(examples)[:6])]))
        self.assertGreater(len(steps), fewest)


class Go:
    version: str

    @classmethod
    def setUpClass(cls):
        cls.enterClassContext(support.loaded("ustack"))
        cls.calls, cls.helpers, cls.growth = phases.run(f"go_phases-{cls.version}", "GOGC=off")

    def test_leaves_prologues_and_epilogues(self):
        self.assertLessEqual(
            {"main.leaf", "main.leafWithFrame"}, {it.function for it in self.calls}
        )
        self.check(self.calls, lambda step: step.is_right(GO_OUTSIDE), 100)

    def test_the_runtimes_helpers(self):
        self.assertIn("runtime.memmove", {it.function for it in self.helpers})
        self.check(self.helpers, lambda step: step.is_right(GO_OUTSIDE), 200)

    def test_a_stack_that_grows(self):
        def is_right(step):
            return step.is_right(GO_OUTSIDE) or (
                step.says_whole
                and step.walked == step.shadow[: len(step.walked)]
                and step.names(step.walked[-1:]) == ["runtime.morestack"]
            )

        self.assertIn("runtime.copystack", {it.function for it in self.growth})
        self.check([it for it in self.growth if it.function not in SWITCHES], is_right, 1000)

    def test_morestack_before_its_switch(self):
        """It has no frame, and nor has its caller."""
        steps = [step for step in self.growth if step.function in SWITCHES[:2]]
        first = sorted({step.shadow[0] for step in steps if step.function == SWITCHES[1]})[:12]
        steps = [it for it in steps if it.function == SWITCHES[0] or it.shadow[0] in first]
        self.check(steps, lambda step: step.is_right(GO_OUTSIDE), 20)

    def test_a_switch_of_stacks(self):
        """Frames may be missing there, but none is false."""

        def is_right(step):
            inner = [it for it in step.walked if it in step.shadow]
            outer = step.names(step.walked[len(inner) :])
            return step.walked[: len(inner)] == inner and outer in ([], GO_OUTSIDE)

        steps = [step for step in self.growth if step.function in SWITCHES]
        # For two instructions, morestack has loaded a stack pointer and not yet made a call.
        excused = sorted({step.shadow[0] for step in steps if not is_right(step)})[:2]
        self.check([step for step in steps if step.shadow[0] not in excused], is_right, 30)

    def test_samples_of_growing_stacks(self):
        command = (support.program(f"stacks/go_phases-{self.version}"), 1000)
        samples = []

        def has_enough():
            new = perf.record("-e", "cpu-clock:u", "-F", 999, "env", "GOGC=off", *command)
            samples.extend(it for it in new if not it.is_late() and GROWING.search(it.text))
            return len(samples) > 100

        def is_right(sample):
            chain = " ".join(sample.names()).replace(".abi0", "")
            # A new goroutine's first stack is allocated too, and its last one freed.
            is_growth = not re.search(r"runtime\.(malg|gfget|gfput)", chain)
            return GROWN.fullmatch(chain) if is_growth else sample.is_whole()

        with support.loaded("ustack_perf"):
            support.wait_for(has_enough, "samples of stacks that grow")
        wrong = [sample for sample in samples if not is_right(sample)]
        self.assertLessEqual(len(wrong), len(samples) / 100, "\n".join(map(str, wrong[:12])))


class Go124(Go, Steps):
    version = "1.24"


class Go126(Go, Steps):
    version = "1.26"


class LuaJit(Steps):
    """One row covers the whole interpreter and its helpers, and traces have no prologue."""

    @classmethod
    def setUpClass(cls):
        cls.enterClassContext(support.loaded("ustack"))
        steps = phases.run("lua_phases", "LD_BIND_NOW=1")
        cls.interpreter, cls.modulo, cls.trace, cls.ffi, cls.tables = steps

    def right_or_cut(self, steps):
        self.check(steps, lambda step: step.is_right(LUA_OUTSIDE) or not step.says_whole, 50)

    def test_the_interpreter(self):
        self.right_or_cut(self.interpreter)
        # The row is wrong only while the interpreter's frame is being built or taken down.
        inside = [step for step in self.interpreter if len(step.shadow) == 3]
        self.assertGreater(sum(step.is_right(LUA_OUTSIDE) for step in inside), len(inside) / 2)

    def test_a_helper_of_the_interpreter(self):
        self.assertIn(4, {len(step.shadow) for step in self.modulo})
        self.right_or_cut(self.modulo)

    def test_a_trace(self):
        self.assertIn("", {step.file for step in self.trace})
        self.right_or_cut(self.trace)

    def test_c_that_a_trace_calls(self):
        calls = [step for step in self.ffi if step.function == "helper"]
        self.assertIn("", {step.mappings.place(step.shadow[1])[1] for step in calls})
        self.right_or_cut(self.ffi)

    def test_the_runtime_that_a_trace_calls(self):
        self.right_or_cut(self.tables)
