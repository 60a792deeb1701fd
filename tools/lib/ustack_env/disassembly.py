# SPDX-License-Identifier: GPL-2.0
"""Reads the functions of an object file: their stack frames, their calls and their pointers."""

import bisect
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from .steps import output

WORD = 8
# A Rust vtable starts with the drop glue, the size and the alignment.
FIRST_METHOD = 3 * WORD
# A frame that grows past this is growing in a loop.
LARGEST_FRAME = 1 << 16
NO_RETURN = re.compile(r"__stack_chk_fail|__fortify_panic|panicking|_fail(ed)?$")

# A section's name and an offset in it, or "" and the name of an undefined symbol.
Place = tuple[str, int] | tuple[str, str]


@dataclass
class Instruction:
    address: int
    mnemonic: str
    operands: str
    # What its relocation or its branch refers to.
    target: Place | None = None


@dataclass(frozen=True)
class Call:
    """A call or a tail call."""

    # Bytes of the caller's frame that are in use meanwhile, with the return address.
    depth: int
    # The instruction's offset in the caller.
    offset: int
    # None for an indirect call.
    target: Place | None
    # The offset that an indirect call's pointer was loaded from, where that is evident.
    slot: int | None = None


@dataclass(eq=False)
class Function:
    file: "ObjectFile"
    symbol: str
    section: str
    start: int
    size: int
    is_global: bool
    name: str = ""
    frame: int = 0
    # The instruction that moves the stack pointer by an unknown amount, if any.
    unbounded: str = ""
    calls: list[Call] = field(default_factory=list)
    # The code and data whose addresses it takes.
    references: set[Place] = field(default_factory=set)


class X86:
    return_address = WORD
    call = re.compile(r"callq?")
    jump = re.compile(r"jmpq?")
    branch = re.compile(r"j\w+")
    stop = re.compile(r"retq?|int3")

    @staticmethod
    def growth(it: Instruction) -> int | None:
        """By how much `it` can grow the frame, or None if that is unknown."""
        if it.mnemonic.startswith(("push", "pop")) and not it.mnemonic.startswith("popcnt"):
            return WORD if it.mnemonic.startswith("push") else -WORD
        if not it.operands.endswith(", %rsp") or it.mnemonic.startswith(("test", "cmp")):
            return 0
        text = f"{it.mnemonic} {it.operands}"
        if found := re.fullmatch(r"(sub|add|and|lea)q \$?(-?\w+)(?:\(%rsp\))?, %rsp", text):
            amount = int(found[2], 0)
            return {"sub": amount, "and": -amount - WORD}.get(found[1], -amount)
        # An epilogue that restores it from the frame pointer only shrinks the frame.
        return 0 if re.fullmatch(r"(movq %rbp|leaq -\w+\(%rbp\)), %rsp", text) else None

    @staticmethod
    def pointer(it: Instruction) -> str | None:
        """The operand that an indirect call or jump goes through."""
        name = it.target[1] if it.target else None
        if isinstance(name, str):
            # A call through a variable of the kernel, such as pv_ops, is a call of the kernel.
            return f"%{name.rpartition('_')[2]}" if "__x86_indirect_thunk_" in name else None
        return it.operands[1:] if it.operands.startswith("*") else None

    @staticmethod
    def slot(it: Instruction, register: str) -> int | None:
        load = re.fullmatch(rf"(\w*)\(%(?!rsp|rbp|rip)\w+\), {register}", it.operands)
        return int(load[1] or "0", 0) if load and it.mnemonic == "movq" else None

    @staticmethod
    def is_jump_table(before: Instruction) -> bool:
        return False


class Arm64:
    return_address = 0
    call = re.compile(r"blr?")
    jump = re.compile(r"br?")
    branch = re.compile(r"b\.\w+|[ct]bn?z")
    stop = re.compile(r"ret\w*")

    @staticmethod
    def growth(it: Instruction) -> int | None:
        """By how much `it` can grow the frame, or None if that is unknown."""
        if found := re.search(r"\[sp, #(-?\w+)\]!|\[sp\], #(-?\w+)", it.operands):
            return -int(found[1] or found[2], 0)
        text = f"{it.mnemonic} {it.operands}"
        # A frame is aligned by `sub x9, sp, #size` and `and sp, x9, #mask`.
        if found := re.fullmatch(r"(sub|add) sp, sp, #(\w+)(, lsl #12)?", text) or re.fullmatch(
            r"(sub) x9, sp, #(\w+)(, lsl #12)?", text
        ):
            return int(found[2], 0) * (4096 if found[3] else 1) * (1 if found[1] == "sub" else -1)
        if found := re.fullmatch(r"and sp, x9, #(\w+)", text):
            return (1 << 64) - int(found[1], 0) - 2 * WORD
        if not it.operands.startswith("sp,") or it.mnemonic == "cmp":
            return 0
        return 0 if re.fullmatch(r"mov sp, x29|sub sp, x29, #\w+", text) else None

    @staticmethod
    def pointer(it: Instruction) -> str | None:
        """The operand that an indirect call or jump goes through."""
        return it.operands if it.mnemonic in ("br", "blr") else None

    @staticmethod
    def slot(it: Instruction, register: str) -> int | None:
        load = re.fullmatch(rf"{register}, \[x(?!29)\d+(?:, #(\w+))?\]", it.operands)
        return int(load[1] or "0", 0) if load and it.mnemonic == "ldr" else None

    @staticmethod
    def is_jump_table(before: Instruction) -> bool:
        return before.mnemonic == "add" and not before.operands.startswith("sp")


def _demangle(symbols: list[str]) -> list[str]:
    """GNU's demangler knows both of Rust's schemes. Hashes are left out."""
    names = output("c++filt", "--no-verbose", *symbols).splitlines() if symbols else []
    return [re.sub(r"::h[0-9a-f]{16}$", "", name) for name in names]


class ObjectFile:
    """The product of one C file or one Rust crate."""

    def __init__(self, path: Path) -> None:
        self.path = path
        table = output("llvm-objdump", "--syms", path)
        self.cpu = Arm64 if "aarch64" in table.partition("SYMBOL TABLE")[0] else X86
        self.functions: list[Function] = []
        self._symbols: dict[str, tuple[str, int]] = {}
        for start, flags, section, size, symbol in re.findall(
            r"^(\w{16}) (.{7}) ([^*\s]+)\t(\w{16}) (?:\.hidden )?(.*)$", table, re.M
        ):
            self._symbols[symbol] = (section, int(start, 16))
            if "F" in flags:
                where = (section, int(start, 16), int(size, 16))
                self.functions.append(Function(self, symbol, *where, "l" not in flags))
        self.functions.sort(key=lambda it: (it.section, it.start))
        self._starts = [(it.section, it.start) for it in self.functions]
        names = _demangle([it.symbol for it in self.functions])
        for function, name in zip(self.functions, names, strict=True):
            function.name = name
        self.is_rust = any(it.name != it.symbol for it in self.functions)

        self.pointers = dict(self._pointers())
        code: dict[Function, list[Instruction]] = {}
        for section, instruction in self._instructions():
            if owner := self.function_at((section, instruction.address)):
                code.setdefault(owner, []).append(instruction)
        for function, instructions in code.items():
            self._analyse(function, instructions)

    def function_at(self, place: Place) -> Function | None:
        section, offset = place
        if isinstance(offset, str) or not self.functions:
            return None
        found = self.functions[bisect.bisect(self._starts, (section, offset)) - 1]
        return (
            found if found.section == section and 0 <= offset - found.start < found.size else None
        )

    def vtable_at(self, place: Place) -> dict[int, Place]:
        """The functions of a Rust vtable by their offsets. Empty for most other data."""
        section, start = place
        slots: dict[int, Place] = {}
        if isinstance(start, int) and (section, start + WORD) not in self.pointers:
            offset = FIRST_METHOD
            while target := self.pointers.get((section, start + offset)):
                slots[offset] = target
                offset += WORD
            if slots and (drop := self.pointers.get((section, start))):
                slots[0] = drop
        return slots

    def _place(self, expression: str, bias: int = 0) -> Place:
        symbol, addend = re.findall(r"^(.*?)([-+]0x\w+)?$", expression)[0]
        if symbol not in self._symbols:
            return ("", symbol)
        section, start = self._symbols[symbol]
        return (section, start + int(addend or "0", 0) + bias)

    def _pointers(self) -> Iterator[tuple[tuple[str, int], Place]]:
        """Each pointer in the data: where it lies, and what it points to."""
        headers = output("llvm-objdump", "--section-headers", self.path)
        for section in set(re.findall(r" \.rela(\.(?:ro)?data\S*)", headers)):
            records = output("llvm-objdump", "--reloc", f"--section=.rela{section}", self.path)
            for at, target in re.findall(r"^(\w{16}) R_\w+64 +(\S+)$", records, re.M):
                yield (section, int(at, 16)), self._place(target)

    def _instructions(self) -> list[tuple[str, Instruction]]:
        listing = output("llvm-objdump", "-dr", "--no-show-raw-insn", self.path)
        found: list[tuple[str, Instruction]] = []
        section = ""
        for line in listing.splitlines():
            if line.startswith("Disassembly of section "):
                section = line.split()[-1].rstrip(":")
            elif parts := re.match(r"\t\t\w+: +(R_\w+)\t(\S+)", line):
                # x86 counts from the end of the instruction, four bytes on.
                bias = 4 if parts[1] in ("R_X86_64_PC32", "R_X86_64_PLT32") else 0
                found[-1][1].target = self._place(parts[2], bias)
            elif parts := re.match(r" *(\w+): +\t(?:(?:cs|notrack)\s+)?(\S+)\s*(.*)", line):
                operands = re.split(r" +(?:# |// |<)", parts[3])[0]
                it = Instruction(int(parts[1], 16), parts[2], operands)
                if self._is_transfer(it) and (to := re.search(r"(?:^| )(0x\w+)$", operands)):
                    it.target = (section, int(to[1], 16))
                found.append((section, it))
        return found

    def _is_transfer(self, it: Instruction) -> bool:
        kinds = (self.cpu.call, self.cpu.jump, self.cpu.branch)
        return any(kind.fullmatch(it.mnemonic) for kind in kinds)

    def _successors(self, code: list[Instruction], index: int, local: int | None) -> list[int]:
        it = code[index]
        name = it.target[1] if it.target else None
        ends = (
            self.cpu.stop.fullmatch(it.mnemonic)
            or self.cpu.jump.fullmatch(it.mnemonic)
            or it.mnemonic in ("ud2", "brk")
            or (self.cpu.call.fullmatch(it.mnemonic) and NO_RETURN.search(str(name)))
        )
        following = [] if ends or index + 1 == len(code) else [index + 1]
        return following if local is None else [*following, local]

    def _depths(
        self, function: Function, code: list[Instruction], jumps: dict[int, int]
    ) -> dict[int, int]:
        """The most that the frame can hold after each instruction."""
        depths: dict[int, int] = {}

        def flow(start: int, initial: int, settled: frozenset[int]) -> None:
            pending = [(start, initial)]
            while pending and not function.unbounded:
                index, depth = pending.pop()
                growth = self.cpu.growth(code[index])
                if growth is None or depth > LARGEST_FRAME:
                    function.unbounded = f"{code[index].mnemonic} {code[index].operands}"
                elif index not in settled and depths.get(index, -1) < max(depth + growth, 0):
                    depths[index] = max(depth + growth, 0)
                    following = self._successors(code, index, jumps.get(index))
                    pending += ((it, depths[index]) for it in following)

        flow(0, 0, frozenset())
        # Jump tables, static keys and exception fixups lead to the rest, within the whole frame.
        whole, reached = max(depths.values(), default=0), frozenset(depths)
        for index in range(len(code)):
            if index not in depths:
                flow(index, whole, reached)
        return depths

    def _origin(self, code: list[Instruction], index: int, labels: set[int]) -> Instruction | None:
        """Finds what has set the pointer that is called at `index`, in the same basic block."""
        register = self.cpu.pointer(code[index])
        while register and index > 0 and index not in labels:
            index -= 1
            if register in code[index].operands or self._is_transfer(code[index]):
                return code[index]
        return None

    def _analyse(self, function: Function, code: list[Instruction]) -> None:
        indexes: dict[Place, int] = {(function.section, it.address): i for i, it in enumerate(code)}
        jumps = {
            index: indexes[it.target]
            for index, it in enumerate(code)
            if it.target in indexes
            and self._is_transfer(it)
            and not self.cpu.call.fullmatch(it.mnemonic)
        }
        depths = self._depths(function, code, jumps)
        function.frame = max(depths.values(), default=0)
        for index, it in enumerate(code):
            if not self._is_transfer(it):
                function.references.update([it.target] if it.target else [])
                continue
            is_call = bool(self.cpu.call.fullmatch(it.mnemonic))
            depth = depths.get(index, 0) + is_call * self.cpu.return_address
            offset = it.address - function.start
            if not (register := self.cpu.pointer(it)):
                if it.target and index not in jumps:
                    function.calls.append(Call(depth, offset, it.target))
                continue
            origin = self._origin(code, index, set(jumps.values()))
            if is_call or not (origin and self.cpu.is_jump_table(origin)):
                slot = self.cpu.slot(origin, re.escape(register)) if origin else None
                function.calls.append(Call(depth, offset, None, slot))
