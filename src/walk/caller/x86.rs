// SPDX-License-Identifier: GPL-2.0 OR MIT

//! x86-64, where only signal frames need this.

use crate::walk::arch::{Register, NUMBERS_32, REGISTER_COUNT};
use crate::walk::machine::{Address, Memory, Registers, WordSize};
use crate::walk::rule::Rule;
use crate::walk::trace::{End, Method};

/// Where `struct sigcontext` starts, from the stack pointer after a handler has returned.
const SIGCONTEXT: i64 = 40;

/// The DWARF numbers of the registers in `struct sigcontext`, in its order.
const SIGCONTEXT_ORDER: [u8; REGISTER_COUNT] =
    [8, 9, 10, 11, 12, 13, 14, 15, 5, 4, 6, 3, 1, 0, 2, 7, 16];

/// Where `struct sigcontext_32` has each register of [`NUMBERS_32`].
const SIGCONTEXT_32: [i64; NUMBERS_32.len()] = [44, 40, 36, 32, 28, 24, 20, 16, 56];

/// Loads the registers that a signal interrupted, given where its rule has the signal frame.
pub fn restore_signal_frame(
    frame: Address,
    registers: &mut Registers,
    word: WordSize,
    memory: &mut impl Memory,
) -> Result<(), End> {
    registers.forget_all();
    let mut restore = |register, place| {
        (memory.read(frame.offset(place), word)).map(|value| registers.set(register, Some(value)))
    };

    match word {
        WordSize::Four => (NUMBERS_32.iter().zip(&SIGCONTEXT_32))
            .try_for_each(|(&register, &place)| restore(register, place)),
        WordSize::Eight => (SIGCONTEXT_ORDER.iter().zip((SIGCONTEXT..).step_by(8)))
            .try_for_each(|(&number, place)| restore(Register(number), place)),
    }
}

/// The true stack pointer of a frame, if that in its registers is not. Every method finds it.
pub(in crate::walk) fn exact_sp(
    _found_by: Method,
    _: &Rule,
    _: &Registers,
    _: &mut impl Memory,
) -> Result<Option<Address>, End> {
    Ok(None)
}

/// There is no link register.
pub(in crate::walk) fn interrupted_link(
    _: &Rule,
    _: &Registers,
    _: &mut impl Memory,
) -> Result<u64, End> {
    Err(End::NoRule)
}

/// No rule asks for this: Go keeps the frame pointer as it switches stacks.
pub(in crate::walk) fn to_goroutine(
    _: &Rule,
    _running: Option<u64>,
    _: &mut Registers,
    _: &mut impl Memory,
) -> Result<(), End> {
    Err(End::NoRule)
}
