# SPDX-License-Identifier: GPL-2.0
"""Bounds the kernel stack that the modules' own frames take, from their object code.

Every function that nothing in the modules calls is an entry point. An indirect call can reach
each function whose address or vtable is taken by code that the same entry point reaches. Two
facts narrow that: the vtable slot that the call loads, and the methods that its source names.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from .disassembly import Call, Function, ObjectFile, Place
from .steps import output

SLEEPING_LIMIT = 3072
ATOMIC_LIMIT = 2048
# For the kernel's code below an atomic walk. The deepest is a fault on a user address.
KERNEL_ALLOWANCE = 1024

# Kbuild's lists of each module's objects.
MODULES = ("ustack.mod", "src/*/ustack_*.mod")
# The entry points of atomic walks. The first and the last check USTACK_WALK_STACK.
ATOMIC = ("ustack_walk_atomic", "on_callchain", "bpf_ustack_walk_atomic", "try_job")
# What reaches these is no walk, and has a nearly empty stack to itself.
NO_WALKS = ("init_module", "ustack_rust_background", "ustack_rust_tick")
# Pointers that are stored for a later call: a part of the callee's name, and its one caller, or
# None for the kernel. Any other pointer that C calls is taken to be the kernel's.
CALLBACKS = {
    "deferred::delivery::run": None,
    "sys::task_work::Work": None,
    "workqueue::WorkItemPointer": None,
    "RcuCell<T>::replace::free": None,
    "sys::interrupt::run": "try_job",
    "sys::interrupt::within_a_tick::": "ustack_core::sys::interrupt::run",
    "ustack::tracer::Registration": "ustack_core::deferred::delivery::run",
}
# Functions whose arguments rule a callee out, such as the other implementation of a trait.
NEVER_REACHES = {
    r"row::Evaluator::rule_at$": r"row::LiveFrame as ",
    r"SleepingRules::(with_file|load)$|Preparer::": r"memory::MappedCode<",
    r"^ustack_perf_walk$": r"remote::walk$",
    r"SleepingRules as .*::analyse$|::glance$": r"file::FileReader as ",
}
# Functions that seem to call themselves, and how many of their frames can be on the stack.
NESTING = {
    # Each buffer of the list is at least twice the size of the next.
    r"drop_in_place<.*deferred::kept::Buffer": 32,
}


@dataclass(frozen=True)
class Chain:
    """Calls, outermost first, each with the bytes that its frame holds at that time."""

    frames: tuple[tuple[int, str], ...]
    depth: int

    def below(self, size: int, name: str) -> "Chain":
        return Chain(((size, name), *self.frames), size + self.depth)

    def __str__(self) -> str:
        return "".join(f"{size:8}  {name}\n" for size, name in self.frames)


# A function that can be called through a pointer, and its vtable slot if it is in one.
Pointer = tuple[Function, int | None]


@cache
def _lines(path: str) -> list[str]:
    return Path(path).read_text().splitlines() if Path(path).is_file() else []


def _words_at(location: str) -> set[str] | None:
    """What the call at FILE:LINE:COLUMN can be a call of: methods' names, and "" for a variable.

    The column is the start of an expression, which can be a chain of calls. None if it is unknown.
    """
    found = re.fullmatch(r"(.*\.rs):([1-9]\d*):([1-9]\d*)", location)
    if not found:
        return None
    lines = _lines(found[1])[int(found[2]) - 1 :]
    rest = "".join([lines[0][int(found[3]) - 1 :], *map(str.strip, lines[1:])]) if lines else ""
    statement = rest.partition(";")[0]
    methods = set(re.findall(r"\.(\w+)\(", statement))
    if re.match(r"\(?[\w.]+\)?\.\w+\(", statement):
        return methods
    return {"", *methods} if re.match(r"\w+\(", statement) else None


class Program:
    """Object files that are linked to each other."""

    def __init__(self, paths: Iterable[Path]) -> None:
        files = [ObjectFile(path) for path in paths]
        self.functions = [it for file in files for it in file.functions if it.size]
        # What keeps a chain that was asked for from having a bound.
        self.unbounded: set[str] = set()
        self._globals = {it.symbol: it for it in self.functions if it.is_global}
        self._words = dict(site for file in files for site in self._call_sites(file))
        self._taken = {it: self._pointers(it.file, it.references) for it in self.functions}
        self._callbacks = {
            function: caller
            for taken in self._taken.values()
            for function, _ in taken
            for part, caller in CALLBACKS.items()
            if part in function.name
        }
        # A vtable that a constant refers to needs no code to take its address.
        self._constant: set[Pointer] = {
            (function, slot)
            for file in files
            for function, slot in self._pointers(file, file.pointers.values())
            if slot is not None
        }

    @staticmethod
    def _call_sites(file: ObjectFile) -> Iterator[tuple[tuple[Function, Call], set[str] | None]]:
        # The symbolizer takes each address for one in the first section.
        functions = (it for it in file.functions if it.section == ".text" and file.is_rust)
        if sites := [(it, call) for it in functions for call in it.calls if not call.target]:
            places = (hex(it.start + call.offset) for it, call in sites)
            answers = output("llvm-symbolizer", "--no-inlines", f"--obj={file.path}", *places)
            for site, answer in zip(sites, answers.split("\n\n"), strict=True):
                yield site, _words_at(answer.splitlines()[-1])

    def _function(self, file: ObjectFile, place: Place) -> Function | None:
        """None for a function of the kernel."""
        return self._globals.get(place[1]) if isinstance(place[1], str) else file.function_at(place)

    def _pointers(self, file: ObjectFile, places: Iterable[Place]) -> set[Pointer]:
        found: set[Pointer] = set()
        for place in places:
            for slot, target in ((None, place), *file.vtable_at(place).items()):
                function = self._function(file, target)
                if function and (not target[0] or target[1] == function.start):
                    found.add((function, slot))
        return found

    def _callees(self, caller: Function, call: Call, live: set[Pointer]) -> set[Function]:
        if call.target:
            callee = self._function(caller.file, call.target)
            # GCC's cold part of a function jumps back into it.
            is_return = callee and caller.symbol == f"{callee.symbol}.cold"
            return {callee} if callee and not is_return else set()

        given = {it for it, by in self._callbacks.items() if by == caller.name}
        if not caller.file.is_rust:
            return given
        words = self._words.get((caller, call))

        def fits(function: Function, slot: int | None) -> bool:
            if slot is not None and call.slot not in (None, slot):
                return False
            is_method = slot is not None and not re.search(r"closure|::call", function.name)
            return (
                words is None or (function.name.rpartition("::")[2] if is_method else "") in words
            )

        return given | {it for it, slot in live if it not in self._callbacks and fits(it, slot)}

    def _reach(self, entry: Function) -> tuple[set[Function], set[Pointer]]:
        """The functions that `entry` can reach, and the pointers that they can call through."""
        live = set(self._constant)
        reached, known = {entry}, (0, 0)
        while known != (len(reached), len(live)):
            known = (len(reached), len(live))
            for function in list(reached):
                live |= self._taken[function]
                for call in function.calls:
                    reached |= self._callees(function, call, live)
        return reached, live

    def entries(self) -> list[Function]:
        """The functions that the kernel or another module may be the first to call."""
        taken = {it for taken in self._taken.values() for it, slot in taken if slot is None}
        # Other modules cannot link to a mangled name, so the rest of those are inner or dead.
        inner = {it for it in self.functions if it.name != it.symbol and it not in taken}
        for function in self.functions:
            for call in function.calls:
                inner |= self._callees(function, call, set()) - {function}
        return [it for it in self.functions if it not in inner or it.name in ATOMIC]

    def reaches(self, entry: Function, names: Iterable[str]) -> bool:
        return not {it.name for it in self._reach(entry)[0]}.isdisjoint(names)

    def deepest(self, entry: Function) -> Chain:
        """The chain of calls from `entry` that takes the most stack."""
        live = self._reach(entry)[1]
        done: dict[tuple[Function, frozenset[str]], Chain] = {}

        def visit(function: Function, path: tuple[Function, ...], never: frozenset[str]) -> Chain:
            if function in path:
                circle = (*path[path.index(function) :], function)
                self.unbounded.add("recursion: " + " -> ".join(it.name for it in circle))
                return Chain((), 0)
            if function.unbounded:
                self.unbounded.add(f"{function.name} has a dynamic frame: {function.unbounded}")
            never |= {it for name, it in NEVER_REACHES.items() if re.search(name, function.name)}
            key = (function, never)
            if key not in done:
                chains = [Chain((), 0).below(function.frame, function.name)]
                nesting = [n for name, n in NESTING.items() if re.search(name, function.name)]
                again = 0
                for call in function.calls:
                    callees = self._callees(function, call, live)
                    callees -= {it for it in callees for name in never if re.search(name, it.name)}
                    if nesting and function in callees:
                        callees.remove(function)
                        again = max(again, call.depth * (nesting[0] - 1))
                    below = [visit(it, (*path, function), never) for it in callees]
                    below = below or [Chain((), 0)]
                    chains += (it.below(call.depth, function.name) for it in below)
                chain = max(chains, key=lambda it: (it.depth, it.frames))
                done[key] = chain.below(again, f"{function.name}, nested") if again else chain
            return done[key]

        chain = visit(entry, (), frozenset())
        own = entry.file.cpu.return_address
        return chain.below(own, "(the return address)") if own else chain


def _walk_stack(build: Path) -> int:
    """USTACK_WALK_STACK, as it was evaluated for this build."""
    bindings = (build / "src/sys/bindings_generated.rs").read_text()
    return int(re.findall(r"USTACK_WALK_STACK\s*:[^=]*=\s*(\d+)", bindings)[0])


def check(program: Program, walk_stack: int, show: str | None = None) -> tuple[str, str]:
    """The faults, and a report with the chain of each entry point that matches `show`."""
    entries = program.entries()
    chains = {it: program.deepest(it) for it in entries if not program.reaches(it, NO_WALKS)}
    faults = [f"{cause}\n" for cause in sorted(program.unbounded)]

    report = []
    for kind, limit in (
        ("a walk that may sleep", SLEEPING_LIMIT),
        ("an atomic walk", ATOMIC_LIMIT),
    ):
        ours = [it for it in chains if (it.name in ATOMIC) == (limit == ATOMIC_LIMIT)]
        ours.sort(key=lambda it: -chains[it].depth)
        for rank, entry in enumerate(ours):
            chain = chains[entry]
            line = f"{entry.name}, {kind}: {chain.depth} bytes of {limit}\n"
            if chain.depth > limit:
                faults.append(line if rank else f"{line}{chain}")
            if re.search(show, entry.name) if show else not rank:
                report.append(f"{line}{chain}")

    guarded = (chain.depth for it, chain in chains.items() if it.name in (ATOMIC[0], ATOMIC[-1]))
    if walk_stack < (depth := max(guarded, default=0)) + KERNEL_ALLOWANCE:
        faults.append(
            f"USTACK_WALK_STACK is {walk_stack}, but an atomic walk takes {depth} bytes"
            f" and {KERNEL_ALLOWANCE} are allowed for the kernel's functions\n"
        )
    return "".join(faults), "".join(report)


def check_build(build: Path, show: str | None = None) -> tuple[str, str]:
    """As check(), for the modules in a folder of Kbuild's products."""
    lists = (it for pattern in MODULES for it in build.glob(pattern))
    program = Program(build / name for it in lists for name in it.read_text().split())
    faults, report = check(program, _walk_stack(build), show)
    missing = {*ATOMIC, *filter(None, CALLBACKS.values())} - {it.name for it in program.functions}
    return "".join(f"the function {it} is gone\n" for it in sorted(missing)) + faults, report
