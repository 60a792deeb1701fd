// SPDX-License-Identifier: GPL-2.0

//! x86-64: the code that uprobes put into a process.

use crate::walk::machine::WordSize;

/// The size of the first slot in the uprobes page, which holds the uretprobe trampoline.
pub(crate) const URETPROBE_LEN: u64 = 128;

/// How many words the uretprobe trampoline has pushed at `offset`.
///
/// It pushes three registers, makes a system call, pops two and returns through the third's place.
/// For 32-bit processes it is a breakpoint.
pub(crate) fn uretprobe_pushes(offset: u64, word: WordSize) -> i64 {
    match offset {
        _ if word == WordSize::Four => 0,
        0 => 0,
        1 | 16.. => 1,
        2 | 15 => 2,
        _ => 3,
    }
}

/// How many words the trampoline of optimised uprobes has pushed at `offset`.
///
/// It pushes three registers, makes a system call, pops them and returns.
pub(crate) fn trampoline_pushes(offset: u64) -> i64 {
    match offset {
        0 | 17.. => 0,
        1..=2 | 16 => 1,
        3 | 14..=15 => 2,
        _ => 3,
    }
}

/// Where that trampoline's return instruction is.
pub(crate) const TRAMPOLINE_RETURN: i64 = 17;

/// What an optimised uprobe does before it enters the trampoline.
pub(crate) struct Detour {
    /// The length of its code, which ends with the call.
    pub(crate) len: i64,
    /// How far that code lowers the stack pointer, beside the call.
    pub(crate) skipped: i64,
}

impl Detour {
    /// The length of the call, and of the step over the red zone that may come before it.
    pub(crate) const STEP: i64 = 5;
    pub(crate) const OVER_RED_ZONE: Self = Self {
        len: 2 * Self::STEP,
        skipped: 128,
    };

    /// The detour that goes with a trampoline's return instruction. Older kernels only call.
    pub(crate) fn ending_in(opcode: u8) -> Self {
        match opcode {
            0xc3 => Self {
                len: Self::STEP,
                skipped: 0,
            },
            _ => Self::OVER_RED_ZONE,
        }
    }

    /// If `code` steps over the red zone and calls, the distance from its end to the target.
    pub(crate) fn target(code: [u8; 10]) -> Option<i64> {
        match code {
            [0x48, 0x8d, 0x64, 0x24, 0x80, 0xe8, to @ ..] => Some(i32::from_le_bytes(to).into()),
            _ => None,
        }
    }
}
