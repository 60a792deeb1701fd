// SPDX-License-Identifier: GPL-2.0

//! The registers, and where a signal frame keeps them.

use crate::walk::machine::{Address, Memory, Register, Registers, WordSize};
use crate::walk::trace::End;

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

/// Where `struct sigcontext` starts, from the stack pointer after a handler has returned.
const SIGCONTEXT: i64 = 40;

/// The DWARF numbers of the registers in `struct sigcontext`, in its order.
const SIGCONTEXT_ORDER: [u8; REGISTER_COUNT] =
    [8, 9, 10, 11, 12, 13, 14, 15, 5, 4, 6, 3, 1, 0, 2, 7, 16];

/// Where a signal frame keeps the interrupted stack pointer, from the same point.
pub const SIGNAL_SP_OFFSET: i32 = 160;

/// Reads the registers that a signal interrupted, given the signal trampoline's stack pointer.
pub fn signal_registers(sp: Address, memory: &mut impl Memory) -> Result<Registers, End> {
    let mut registers = Registers::unknown();
    let mut at = sp.offset(SIGCONTEXT);

    for number in SIGCONTEXT_ORDER {
        registers.set(Register(number), Some(memory.read(at, WordSize::Eight)?));
        at = at.offset(8);
    }
    Ok(registers)
}
