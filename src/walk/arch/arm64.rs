// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The registers and the constants of arm64.

use crate::walk::nospec;
use crate::walk::word::WordSize;

/// A register, by its DWARF number. Only [`VG`] has another.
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

/// How many registers a walk knows: `x0` to `x30`, [`SP`], [`IP`] and [`VG`].
pub const REGISTER_COUNT: usize = 34;

/// A bit for each register.
pub type RegisterSet = u64;

/// The result of a system call.
pub const RESULT: Register = Register(0);
/// The frame pointer. It points to a *frame record*: the caller's, and then the return address.
pub const FP: Register = Register(29);
/// The link register.
pub const LR: Register = Register(30);
/// The stack pointer.
pub const SP: Register = Register(31);
/// The program counter.
pub const IP: Register = Register(32);
/// SVE's pseudo-register, which the sizes of frames that hold vectors are multiples of.
///
/// A walk takes its value from [`Features`].
pub const VG: Register = Register(33);
/// Where a call leaves its return address.
pub const LINK: Option<Register> = Some(LR);
/// Where Go keeps the running goroutine, if a walk needs that.
pub const GOROUTINE: Option<Register> = Some(Register(28));

const DWARF_VG: u64 = 46;

/// What a function preserves for its caller, beside [`FP`].
pub const CALLEE_SAVED: [Register; 10] = [
    Register(19),
    Register(20),
    Register(21),
    Register(22),
    Register(23),
    Register(24),
    Register(25),
    Register(26),
    Register(27),
    Register(28),
];

/// Where a signal frame keeps the interrupted stack pointer, from that of its trampoline.
pub const SIGNAL_SP_OFFSET: i32 = 560;

/// `EM_AARCH64`.
pub const ELF_MACHINE: u16 = 183;

/// 32-bit processes have another instruction set and other tables, and are not walked.
pub const ELF_MACHINE_32: Option<u16> = None;

/// SFrame's number for little-endian AArch64.
pub const SFRAME_ABI: u8 = 2;

/// The length of the instruction that makes a system call.
pub const SYSCALL_LEN: u64 = 4;

/// What a walk must know of a thread's processor beside its registers.
#[derive(Clone, Copy, Debug, Default)]
pub struct Features {
    /// The bits in which pointer authentication puts a return address's signature.
    pub signature_mask: u64,
    /// The length of the thread's SVE vectors in bytes, or zero.
    pub vector_len: u32,
}

impl Features {
    /// The plainest processor's.
    pub const NONE: Self = Self {
        signature_mask: 0,
        vector_len: 0,
    };

    /// The address of code that a return address stands for.
    ///
    /// Those bits are zero in an address that is not signed, so no table need say which are.
    pub fn strip(&self, address: u64) -> u64 {
        address & !self.signature_mask
    }

    /// A register that is the same in all frames, and its value.
    pub fn constant(&self) -> Option<(Register, u64)> {
        (self.vector_len != 0).then_some((VG, u64::from(self.vector_len / 8)))
    }
}

/// The register with a DWARF number, if a walk tracks it.
pub fn tracked(number: u64, _: WordSize) -> Option<Register> {
    match number {
        DWARF_VG => Some(VG),
        _ => (number <= IP.0.into()).then_some(Register::clamped(number)),
    }
}
