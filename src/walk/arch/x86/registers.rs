// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The registers.

use crate::walk::machine::Register;

/// How many registers a walk knows: the sixteen general ones and the instruction pointer.
pub const REGISTER_COUNT: usize = 17;

/// The result of a system call.
pub const RESULT: Register = Register(0);
/// The frame pointer.
pub const FP: Register = Register(6);
/// The stack pointer.
pub const SP: Register = Register(7);
/// The instruction pointer, which is also DWARF's return address column.
pub const IP: Register = Register(16);

/// What a function preserves for its caller, beside [`FP`]: `rbx` and `r12` to `r15`.
pub const CALLEE_SAVED: [Register; 5] = [
    Register(3),
    Register(12),
    Register(13),
    Register(14),
    Register(15),
];
