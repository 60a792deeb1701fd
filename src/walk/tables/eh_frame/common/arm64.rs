// SPDX-License-Identifier: GPL-2.0 OR MIT

//! arm64, where a row may fit a packed rule only once all of its instructions have run.

use crate::walk::arch::{Register, CALLEE_SAVED, FP, LR, SP};
use crate::walk::machine::WordSize;
use crate::walk::nospec;
use crate::walk::packed::PackedRule;
use crate::walk::rule::{Cfa, Row, Rule, Saved};
use crate::walk::tables::eh_frame::common::state::{uleb128, Earlier};
use crate::walk::tables::eh_frame::entry::Cie;
use crate::walk::tables::eh_frame::opcodes::*;
use crate::walk::trace::Method;

/// The first of the registers that rules follow. The last is the link register.
const FIRST: u8 = CALLEE_SAVED[0].0;

#[derive(Clone, Copy)]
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

/// The state for the `rule` that `cie` leaves, if that is the usual one.
pub(in crate::walk::tables::eh_frame) fn initial(cie: &Cie, rule: &Rule) -> Option<State> {
    let state = State {
        code_factor: cie.code_factor.try_into().ok()?,
        data_factor: cie.data_factor.wrapping_neg().try_into().ok()?,
        method: rule.method,
        base: SP,
        offset: 0,
        saved: Default::default(),
    };

    (cie.return_column == LR && rule.row == Row::function_entry(WordSize::Eight)).then_some(state)
}

#[inline(never)]
pub(super) fn pack(state: &State) -> Option<PackedRule> {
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
#[inline(always)]
pub(super) fn code_len(state: &State, step: u32) -> u64 {
    u64::from(step).wrapping_mul(state.code_factor.into())
}

impl State {
    /// Says where a register is saved, in the CIE's units.
    fn save(&mut self, number: u8, place: u32) -> Option<()> {
        let bytes = place.wrapping_mul(self.data_factor.into());

        match nospec::get_mut(&mut self.saved, usize::from(number.wrapping_sub(FIRST))) {
            Some(_) if bytes % 8 != 0 || bytes == 0 => return None,
            Some(words) => *words = (bytes / 8).try_into().ok()?,
            None if number == SP.0 => return None,
            // Rules do not follow the registers that a call may change, nor those of SIMD.
            None => {}
        }
        Some(())
    }

    fn restore(&mut self, number: u8, initial: &Self) {
        let index = usize::from(number.wrapping_sub(FIRST));

        if let Some((words, before)) =
            nospec::get_mut(&mut self.saved, index).zip(nospec::get(&initial.saved, index))
        {
            *words = *before;
        }
    }
}

/// Runs an instruction that changes the row. Gives the new state, and the bytes that follow.
#[inline(always)]
pub(super) fn change<'a>(
    bytes: &'a [u8],
    mut state: State,
    earlier: &mut Earlier<State>,
) -> Option<(State, &'a [u8])> {
    let (&operation, mut rest) = bytes.split_first()?;
    let mut number = || {
        let value;
        (value, rest) = uleb128(rest)?;
        Some(value)
    };
    let register = |number: u32| u8::try_from(number).ok();
    let base = |number| {
        register(number)
            .map(Register)
            .filter(|it| matches!(*it, SP | FP))
    };

    match operation {
        RESTORE.. => state.restore(operation & 0x3f, &earlier.initial),
        OFFSET.. => state.save(operation & 0x3f, number()?)?,
        RESTORE_EXTENDED => state.restore(register(number()?)?, &earlier.initial),
        OFFSET_EXTENDED => state.save(register(number()?)?, number()?)?,
        DEF_CFA_OFFSET => state.offset = number()?,
        DEF_CFA_REGISTER => state.base = base(number()?)?,
        DEF_CFA => (state.base, state.offset) = (base(number()?)?, number()?),
        REMEMBER_STATE => state = earlier.remember(state)?,
        RESTORE_STATE => state = earlier.restore()?,
        NOP | AARCH64_NEGATE_RA_STATE | AARCH64_NEGATE_RA_STATE_WITH_PC => {}
        _ => return None,
    }
    Some((state, rest))
}
