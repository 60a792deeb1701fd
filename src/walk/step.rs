// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Executes one rule: from a frame's registers to its caller's.

use crate::walk::arch::{Register, CALLEE_SAVED, FP, IP, SP};
use crate::walk::machine::{Address, Memory, Registers, WordSize};
use crate::walk::rule::{Cfa, Row, Saved};
use crate::walk::trace::End;

/// Turns a frame's registers into its caller's. A register that it needs and does not know is [`End::NoRule`].
pub(super) fn execute(
    row: &Row,
    registers: &mut Registers,
    word: WordSize,
    memory: &mut impl Memory,
) -> Result<(), End> {
    let cfa = frame_address(&row.cfa, registers, word, memory)?;
    let mut restore = |register, saved| match saved {
        Saved::Same => value(registers, register),
        Saved::Unknown => Err(End::NoRule),
        Saved::AtCfa(offset) => memory.read(cfa.offset(offset.into()), word),
        Saved::AtRegister(base, offset) => {
            memory.read(Address(value(registers, base)?).offset(offset.into()), word)
        }
        Saved::InRegister(other) => value(registers, other),
    };

    // A register that cannot be restored matters only if a later frame needs it. One that calls
    // may change is needed only by code that knows its callee to leave it alone, as OpenSSL's does.
    let (mut values, mut known) = ([0; CALLEE_SAVED.len()], 0u32);
    for ((value, &register), &saved) in values.iter_mut().zip(&CALLEE_SAVED).zip(&row.callee_saved)
    {
        if let Some(restored) = unless_lost(restore(register, saved))? {
            (*value, known) = (restored, known | (1 << register.0));
        }
    }
    let (fp, ip) = (
        unless_lost(restore(FP, row.fp))?,
        restore(IP, row.return_address)?,
    );

    for (&register, &value) in CALLEE_SAVED.iter().zip(&values) {
        registers.set(register, (known & (1 << register.0) != 0).then_some(value));
    }
    registers.set(FP, fp);
    registers.set(IP, Some(ip));
    registers.set(SP, Some(cfa.0));
    Ok(())
}

/// A register's value, or none if it is lost for good. A read that could succeed later is an error.
pub(super) fn unless_lost(value: Result<u64, End>) -> Result<Option<u64>, End> {
    match value {
        Err(End::NoRule | End::Unreadable) => Ok(None),
        value => value.map(Some),
    }
}

fn frame_address(
    cfa: &Cfa,
    registers: &Registers,
    word: WordSize,
    memory: &mut impl Memory,
) -> Result<Address, End> {
    let mut sum = value(registers, cfa.base)?;
    if let Some((index, scale)) = cfa.index {
        sum = sum.wrapping_add(value(registers, index)?.wrapping_mul(scale.into()));
    }
    let sum = Address(sum).offset(cfa.offset.into());

    match cfa.then_load {
        None => Ok(sum),
        Some(add) => Ok(Address(memory.read(sum, word)?).offset(add.into())),
    }
}

/// A register's value, for a rule that cannot do without it.
pub(super) fn value(registers: &Registers, register: Register) -> Result<u64, End> {
    registers.get(register).ok_or(End::NoRule)
}
