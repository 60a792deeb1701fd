// SPDX-License-Identifier: GPL-2.0 OR MIT

//! x86, where a packed rule is all the state that the common instructions need.

use core::slice::IterMut;

use crate::walk::arch::{self, Register, IP, SP};
use crate::walk::machine::WordSize;
use crate::walk::packed::x86::Slot;
use crate::walk::packed::PackedRule;
use crate::walk::rows::PackedRow;
use crate::walk::rule::{Row, Rule};
use crate::walk::tables::eh_frame::entry::Cie;
use crate::walk::tables::eh_frame::opcodes::{ADVANCE_LOC, DEF_CFA_OFFSET, OFFSET};

pub(in crate::walk::tables::eh_frame) type State = PackedRule;

pub(super) const UNUSED: State = PackedRule::NONE;

/// The state at a function's entry, if `cie` counts code in bytes and saved registers in words.
#[inline(never)]
pub(in crate::walk::tables::eh_frame) fn initial(cie: &Cie) -> Option<State> {
    let word = cie.dialect.word;

    PackedRule::new(
        &Rule::new(cie.dialect.method, &Row::function_entry(word), word),
        word,
    )
    .filter(|_| (cie.code_factor, cie.data_factor) == (1, (word as i64).wrapping_neg()))
}

/// Turns a state into a rule, which it is already.
pub(super) struct Packer;

impl Packer {
    pub(super) const fn new() -> Self {
        Self
    }

    pub(super) fn pack(&mut self, state: &State) -> Option<PackedRule> {
        Some(*state)
    }
}

/// How many bytes of code an advance by `step` passes.
pub(super) fn code_len(_: &State, step: u32) -> u64 {
    step.into()
}

pub(super) fn set_offset(state: &mut State, offset: u32) -> Option<()> {
    state.with_offset(offset).map(|new| *state = new)
}

pub(super) fn set_base(state: &mut State, number: u8) -> Option<()> {
    (state.with_base(register(number, *state))).map(|new| *state = new)
}

/// Notes that a register is saved so many `words` below the frame address, or else is restored.
pub(super) fn save(state: &mut State, number: u8, words: Option<u32>) -> Option<()> {
    let register = register(number, *state);

    *state = match (Slot::of(register), words) {
        (Some(slot), Some(words)) => state.with_saved(slot, words.try_into().ok()?)?,
        (Some(slot), None) => state.with_saved_as(slot, PackedRule::NONE),
        _ if register == IP || register == SP => return None,
        // Rules do not follow the registers that a call may change.
        _ => *state,
    };
    Some(())
}

/// Runs the rows that `bytes` start with for as long as they only change the frame's size, as pops
/// do. That is most of a long entry. Returns the bytes that are left.
#[inline(always)]
pub(super) fn pops<'a>(
    mut bytes: &'a [u8],
    location: &mut u64,
    state: &mut State,
    room: &mut IterMut<'_, PackedRow>,
) -> &'a [u8] {
    let before = *state;

    while let Some(&[DEF_CFA_OFFSET, offset @ 1..0x80, next]) = bytes.first_chunk() {
        *state = before.with_offset(offset.into()).unwrap_or(before);
        let row = (ADVANCE_LOC + 1..OFFSET)
            .contains(&next)
            .then(|| room.next());
        let Some(row) = row.flatten() else {
            return bytes.get(2..).unwrap_or_default();
        };

        (row.start, row.rule) = (*location, *state);
        *location = location
            .wrapping_add(next.into())
            .wrapping_sub(ADVANCE_LOC.into());
        bytes = bytes.get(3..).unwrap_or_default();
    }
    bytes
}

/// The register with this number, in the code that `rule` is for. A walk need not track it.
fn register(number: u8, rule: PackedRule) -> Register {
    match rule.word_size() {
        WordSize::Eight => Register(number),
        word => arch::tracked(number.into(), word).unwrap_or(Register(u8::MAX)),
    }
}
