// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Where a packed rule of x86 has the registers. The return address lies just below the frame address.
//!
//! | bits    | hold                                                                    |
//! |---------|-------------------------------------------------------------------------|
//! | 6       | whether the process's words have four bytes                             |
//! | 7 to 36 | where the frame pointer and each callee-saved register is: see [`Slot`] |

use crate::walk::arch::CALLEE_SAVED;
#[cfg(CONFIG_USTACK_EH_FRAME)]
use crate::walk::arch::{Register, FP, SP};
use crate::walk::machine::WordSize;
use crate::walk::packed::{Kind, PackedRule};
use crate::walk::rule::{Cfa, Row, Saved};
use crate::walk::trace::Method;

/// The five bits that say where one register is saved.
///
/// They count words below the frame address. Zero means that it is unchanged, and all ones that it
/// is lost.
#[derive(Clone, Copy)]
pub(in crate::walk) struct Slot {
    shift: u8,
}

impl Slot {
    const MASK: u64 = 31;
    const LOST: u64 = Self::MASK;
    const FP: Self = Self::nth(0);
    /// The bits of all callee-saved registers but the frame pointer.
    const OTHERS: u64 = ((1 << (5 * CALLEE_SAVED.len())) - 1) << Self::nth(1).shift;

    const fn nth(number: u8) -> Self {
        Self {
            shift: number.wrapping_mul(5).wrapping_add(7),
        }
    }

    /// The slot of `register`, if rules follow it.
    #[cfg(CONFIG_USTACK_EH_FRAME)]
    #[inline(always)]
    pub(in crate::walk) fn of(register: Register) -> Option<Self> {
        /// Each register's shift, or zero. Every `u8` is a valid index, even in speculation.
        #[expect(clippy::indexing_slicing, reason = "it is checked while compiling")]
        const SHIFTS: [u8; 256] = {
            let mut shifts = [0; 256];
            let mut number = 0;

            shifts[FP.0 as usize] = Slot::FP.shift;
            while number < CALLEE_SAVED.len() {
                shifts[CALLEE_SAVED[number].0 as usize] = Slot::nth(number as u8 + 1).shift;
                number += 1;
            }
            shifts
        };
        let shift = *SHIFTS.get(usize::from(register.0))?;

        (shift != 0).then_some(Self { shift })
    }
}

impl PackedRule {
    /// The guess that 64-bit code has set up a frame pointer: see [`Rule::frame_pointer`].
    pub const FRAME_POINTER: Self = Self(
        Kind::FromFp as u64
            | ((Method::FramePointer as u64) << Self::METHOD_SHIFT)
            | (2 << Slot::FP.shift)
            | Slot::OTHERS
            | (16 << Self::OFFSET_SHIFT),
    );

    /// The same in 32-bit code.
    pub(super) const FRAME_POINTER_32: Self =
        Self(Self::FRAME_POINTER.0 - (8 << Self::OFFSET_SHIFT) + Self::FOUR_BYTES);

    const FOUR_BYTES: u64 = 1 << 6;

    /// A guess of `kind`, whose frame address is `offset` above its base and `saved_fp` above where
    /// the frame pointer is saved. The other registers are lost.
    #[cfg(CONFIG_USTACK_MACHINE_CODE)]
    pub(in crate::walk) fn guessed(
        kind: Kind,
        offset: i32,
        saved_fp: Option<i32>,
        word: WordSize,
    ) -> Option<Self> {
        let usual = Self::frame_pointer(word);
        let mut rule = Self(usual.0 & !Self::KIND | kind as u64).with_offset(offset as u32)?;

        rule = match saved_fp {
            Some(below) if below.checked_rem(word as i32) != Some(0) => return None,
            Some(below) => {
                rule.with_saved(Slot::FP, below.checked_div(word as i32)?.try_into().ok()?)?
            }
            None => rule.with_bits(Slot::FP, 0),
        };
        Some(if rule == usual {
            usual
        } else {
            rule.with_method(Method::Guess)
        })
    }

    /// This rule, which has only a kind and a method, with `row`.
    #[inline(always)]
    pub(super) fn with_row(self, row: &Row, word: WordSize) -> Option<Self> {
        let (mut packed, Row { cfa, fp, .. }) = (self, *row);

        if word == WordSize::Four {
            packed.0 |= Self::FOUR_BYTES;
        }
        for (number, saved) in (0..).zip([fp].into_iter().chain(row.callee_saved)) {
            let slot = Slot::nth(number);

            packed = match saved {
                Saved::Same => packed,
                Saved::Unknown => packed.with_bits(slot, Slot::LOST),
                Saved::AtCfa(offset) if offset.checked_rem(word as i32) == Some(0) => {
                    let words = offset.checked_div((word as i32).wrapping_neg())?;
                    packed.with_saved(slot, words.try_into().ok()?)?
                }
                _ => return None,
            };
        }
        packed.with_offset(cfa.offset.try_into().ok()?)
    }

    /// The row, given its frame address.
    pub(super) fn row(self, cfa: Cfa) -> Row {
        let word = self.word_size();
        let saved = |number: usize| match self.bits(Slot::nth(number as u8)) {
            0 => Saved::Same,
            Slot::LOST => Saved::Unknown,
            words => Saved::AtCfa((words as i32).wrapping_mul(word as i32).wrapping_neg()),
        };

        Row {
            cfa,
            fp: saved(0),
            callee_saved: core::array::from_fn(|number| saved(number.wrapping_add(1))),
            ..Row::function_entry(word)
        }
    }

    /// Whether the code of this rule has set up a frame pointer, if the rule tells.
    pub fn keeps_frame_pointer(self) -> Option<bool> {
        match self.kind() {
            Kind::FromFp => Some(true),
            Kind::FromSp => Some(false),
            _ => None,
        }
    }

    /// The size of the process's words, for the kinds that have a row.
    pub(in crate::walk) fn word_size(self) -> WordSize {
        match self.is(Self::FOUR_BYTES) {
            true => WordSize::Four,
            false => WordSize::Eight,
        }
    }

    /// How many words below the frame address the frame pointer is saved, or zero.
    pub(in crate::walk) const fn fp_words(self) -> u8 {
        self.bits(Slot::FP) as u8
    }

    const fn bits(self, slot: Slot) -> u64 {
        self.0.wrapping_shr(slot.shift as u32) & Slot::MASK
    }

    fn with_bits(self, slot: Slot, bits: u64) -> Self {
        let shift = slot.shift.into();

        Self(self.0 & !Slot::MASK.wrapping_shl(shift) | bits.wrapping_shl(shift))
    }

    /// This rule, with a register saved so many words below the frame address. The first word is
    /// the return address.
    pub(in crate::walk) fn with_saved(self, slot: Slot, words: u8) -> Option<Self> {
        (2..Slot::LOST)
            .contains(&words.into())
            .then(|| self.with_bits(slot, words.into()))
    }

    /// This rule, with a register where `other` has it.
    #[cfg(CONFIG_USTACK_EH_FRAME)]
    pub(in crate::walk) fn with_saved_as(self, slot: Slot, other: Self) -> Self {
        self.with_bits(slot, other.bits(slot))
    }

    /// This rule, with the frame address `offset` bytes above its base.
    pub(in crate::walk) fn with_offset(self, offset: u32) -> Option<Self> {
        const REST: u64 = (1 << PackedRule::OFFSET_SHIFT) - 1;

        (1..1 << (u64::BITS - Self::OFFSET_SHIFT))
            .contains(&offset)
            .then(|| Self(self.0 & REST | (u64::from(offset) << Self::OFFSET_SHIFT)))
    }

    /// This rule, with the frame address counted from `base`.
    #[cfg(CONFIG_USTACK_EH_FRAME)]
    pub(in crate::walk) fn with_base(self, base: Register) -> Option<Self> {
        let kind = match base {
            SP => Kind::FromSp,
            FP => Kind::FromFp,
            _ => return None,
        };

        Some(Self(self.0 & !Self::KIND | kind as u64))
    }

    /// This rule, with the callee-saved registers but the frame pointer where `other` has them.
    pub(in crate::walk) fn with_registers_of(self, other: Self) -> Self {
        Self(self.0 & !Slot::OTHERS | other.0 & Slot::OTHERS)
    }
}
