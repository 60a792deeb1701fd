// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Executes one rule: from a frame's registers to its caller's.

use crate::walk::arch::{Register, CALLEE_SAVED, FP, IP, SP};
use crate::walk::machine::{Address, Memory, Registers, WordSize};
use crate::walk::rule::{Action, Cfa, FastRule, Row, Saved};
use crate::walk::trace::End;

/// The three registers that common rules read and write.
#[derive(Clone, Copy)]
pub(super) struct Cursor {
    pub(super) ip: Address,
    pub(super) sp: Address,
    pub(super) fp: Address,
}

impl Cursor {
    #[inline(always)]
    pub(super) fn of(registers: &Registers) -> Option<Self> {
        Some(Self {
            ip: Address(registers.get(IP)?),
            sp: Address(registers.get(SP)?),
            fp: Address(registers.get(FP)?),
        })
    }

    /// Makes these the only known registers.
    #[inline(always)]
    pub(super) fn store(self, registers: &mut Registers) {
        registers.forget_all();
        registers.set(IP, Some(self.ip.0));
        registers.set(SP, Some(self.sp.0));
        registers.set(FP, Some(self.fp.0));
    }

    /// Executes a common rule. Gives up on any other, on a step that does not go up the stack,
    /// and when `read` does.
    #[inline(always)]
    pub(super) fn step(
        self,
        rule: &FastRule,
        word: WordSize,
        mut read: impl FnMut(Address) -> Option<u64>,
    ) -> Option<Self> {
        let base = match rule.action {
            Action::FromSp => self.sp,
            Action::FromFp if self.fp >= self.sp => self.fp,
            _ => return None,
        };
        let cfa = base.offset(rule.cfa_offset.into());

        // The lower word first, so that reads move through the stack's pages in one direction.
        let fp = match rule.fp_offset {
            0 => self.fp,
            offset => Address(read(cfa.offset(offset.into()))?),
        };
        let ip = Address(read(cfa.offset((word as i64).wrapping_neg()))?);

        Some(Self { ip, sp: cfa, fp })
    }
}

/// Executes any row. A register that it needs and does not know is [`End::NoRule`].
pub(super) fn execute(
    row: &Row,
    registers: &Registers,
    word: WordSize,
    memory: &mut impl Memory,
) -> Result<Registers, End> {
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
    let mut caller = registers.clone();
    for (register, saved) in CALLEE_SAVED.into_iter().zip(row.callee_saved) {
        caller.set(register, restore(register, saved).ok());
    }
    caller.set(FP, restore(FP, row.fp).ok());
    caller.set(IP, Some(restore(IP, row.return_address)?));
    caller.set(SP, Some(cfa.0));
    Ok(caller)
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
