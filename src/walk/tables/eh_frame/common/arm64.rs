// SPDX-License-Identifier: GPL-2.0 OR MIT

//! arm64, where a row may fit a packed rule only once all of its instructions have run.

use crate::walk::arch::{Register, CALLEE_SAVED, FP, LR, SP};
use crate::walk::machine::WordSize;
use crate::walk::nospec;
use crate::walk::packed::PackedRule;
use crate::walk::rule::{Cfa, Row, Rule, Saved};
use crate::walk::tables::eh_frame::entry::Cie;
use crate::walk::trace::Method;

/// The first of the registers that rules follow. The last is the link register.
const FIRST: u8 = CALLEE_SAVED[0].0;

#[derive(Clone, Copy, PartialEq)]
pub(in crate::walk::tables::eh_frame) struct State {
    /// GNU as counts code and data in fours and eights, and LLVM in ones and fours.
    code_factor: u8,
    data_factor: u8,
    method: Method,
    base: Register,
    offset: u32,
    /// How many words below the frame address each register is saved, or zero.
    saved: [u16; (SP.0 - FIRST) as usize],
}

pub(super) const UNUSED: State = State {
    code_factor: 0,
    data_factor: 0,
    method: Method::EhFrame,
    base: SP,
    offset: 0,
    saved: [0; (SP.0 - FIRST) as usize],
};

/// The state at a function's entry.
pub(in crate::walk::tables::eh_frame) fn initial(cie: &Cie) -> Option<State> {
    Some(State {
        code_factor: cie.code_factor.try_into().ok()?,
        data_factor: cie.data_factor.wrapping_neg().try_into().ok()?,
        method: cie.dialect.method,
        ..UNUSED
    })
}

/// Turns states into rules. That is expensive and few states differ, so it caches the results.
pub(super) struct Packer([Option<(State, PackedRule)>; 256]);

impl Packer {
    pub(super) const fn new() -> Self {
        Self([None; 256])
    }

    #[inline(never)]
    pub(super) fn pack(&mut self, state: &State) -> Option<PackedRule> {
        let mix = |hash: u32, &words: &u16| hash.rotate_left(5) ^ u32::from(words);
        let hash = state
            .saved
            .iter()
            .fold(state.offset, mix)
            .wrapping_mul(0x9e37_79b9);

        match self.0.get_mut((hash >> 24) as usize)? {
            Some((known, rule)) if known == state => Some(*rule),
            place => Some(place.insert((*state, pack(state)?)).1),
        }
    }
}

#[inline(never)]
fn pack(state: &State) -> Option<PackedRule> {
    let [callee_saved @ .., fp, link] = state.saved.map(|words| match words {
        0 => Saved::Same,
        _ => Saved::AtCfa(i32::from(words).wrapping_mul(-8)),
    });
    let row = Row {
        cfa: Cfa::at(state.base, state.offset as i32),
        return_address: match link {
            Saved::Same => Saved::InRegister(LR),
            saved => saved,
        },
        fp,
        callee_saved,
    };
    let word = WordSize::Eight;

    PackedRule::new(&Rule::new(state.method, &row, word), word)
}

/// How many bytes of code an advance by `step` passes.
pub(super) fn code_len(state: &State, step: u32) -> u64 {
    u64::from(step).wrapping_mul(state.code_factor.into())
}

pub(super) fn set_offset(state: &mut State, offset: u32) -> Option<()> {
    state.offset = offset;
    Some(())
}

pub(super) fn set_base(state: &mut State, number: u8) -> Option<()> {
    matches!(Register(number), SP | FP).then(|| state.base = Register(number))
}

/// Notes where a register is saved, in the CIE's units, or else that it is restored.
pub(super) fn save(state: &mut State, number: u8, place: Option<u32>) -> Option<()> {
    let bytes = place.unwrap_or(0).wrapping_mul(state.data_factor.into());

    match nospec::get_mut(&mut state.saved, usize::from(number.wrapping_sub(FIRST))) {
        Some(_) if bytes % 8 != 0 || (bytes == 0 && place.is_some()) => return None,
        Some(words) => *words = (bytes / 8).try_into().ok()?,
        None if number == SP.0 => return None,
        // Rules do not follow the registers that a call may change, nor those of SIMD.
        None => {}
    }
    Some(())
}
