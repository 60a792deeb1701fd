// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The registers and the constants of x86-64.

use crate::walk::nospec;
use crate::walk::word::WordSize;

/// A register, by its DWARF number for 64-bit code, whatever the word size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Register(pub u8);

impl Register {
    /// The tracked register with a `number` that comes from a file, and has been checked.
    ///
    /// Registers index arrays, so the number is kept in range in speculation too.
    pub fn clamped(number: u64) -> Self {
        Self(nospec::clamp(number as usize, REGISTER_COUNT - 1) as u8)
    }
}

/// How many registers a walk knows: the sixteen general ones and the instruction pointer.
pub const REGISTER_COUNT: usize = 17;

/// A bit for each register.
pub type RegisterSet = u32;

/// The result of a system call.
pub const RESULT: Register = Register(0);
/// The frame pointer.
pub const FP: Register = Register(6);
/// The stack pointer.
pub const SP: Register = Register(7);
/// The instruction pointer, which is also DWARF's return address column.
pub const IP: Register = Register(16);
/// A call leaves its return address on the stack, and in no register.
pub const LINK: Option<Register> = None;
/// Where Go keeps the running goroutine, if a walk needs that.
pub const GOROUTINE: Option<Register> = None;

/// What a function preserves for its caller, beside [`FP`]: `rbx` and `r12` to `r15`.
pub const CALLEE_SAVED: [Register; 5] = [
    Register(3),
    Register(12),
    Register(13),
    Register(14),
    Register(15),
];

/// The registers of 32-bit code, by their own DWARF numbers, which are the processor's too.
///
/// Functions preserve `esi` and `edi` there, so those stand in the places of `r12` and `r13`.
pub const NUMBERS_32: [Register; 9] = [
    RESULT,
    Register(2),
    Register(1),
    Register(3),
    SP,
    FP,
    Register(12),
    Register(13),
    IP,
];

/// Where a thread's registers have `esi` and `edi`, and where [`NUMBERS_32`] has them.
pub const MOVED_32: [(Register, Register); 2] =
    [(Register(4), Register(12)), (Register(5), Register(13))];

/// Where a signal frame keeps the interrupted stack pointer, from that of its trampoline.
pub const SIGNAL_SP_OFFSET: i32 = 160;

/// `EM_X86_64`.
pub const ELF_MACHINE: u16 = 62;

/// `EM_386`.
pub const ELF_MACHINE_32: Option<u16> = Some(3);

/// SFrame's number for little-endian AMD64.
pub const SFRAME_ABI: u8 = 3;

/// The length of each instruction that makes a system call.
pub const SYSCALL_LEN: u64 = 2;

/// What a walk must know of a thread's processor beside its registers, which is nothing.
#[derive(Clone, Copy, Debug, Default)]
pub struct Features {}

impl Features {
    /// The plainest processor's.
    pub const NONE: Self = Self {};

    /// The address of code that a return address stands for.
    pub fn strip(&self, address: u64) -> u64 {
        address
    }

    /// A register that is the same in all frames, and its value.
    pub fn constant(&self) -> Option<(Register, u64)> {
        None
    }
}

/// The register with a DWARF number, if a walk tracks it.
pub fn tracked(number: u64, word: WordSize) -> Option<Register> {
    match word {
        WordSize::Four => nospec::get(&NUMBERS_32, number as usize).copied(),
        WordSize::Eight => (number < REGISTER_COUNT as u64).then_some(Register::clamped(number)),
    }
}
