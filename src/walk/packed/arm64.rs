// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Where a packed rule of arm64 has the registers.
//!
//! A function saves them side by side: gcc at the bottom of its frame, and clang at the top. So the
//! rule names one word, the *anchor*, from the nearer end, and the others from there. The anchor is
//! the first that is saved of the return address, the frame pointer and the callee-saved registers.
//!
//! | bits     | hold                                                                    |
//! |----------|-------------------------------------------------------------------------|
//! | 6        | whether the return address is still in the link register                |
//! | 7 to 14  | the anchor, in words below the frame address                            |
//! | 15       | whether it is in words above the frame address's base instead           |
//! | 16 to 20 | the frame pointer's [`Slot`]                                            |
//! | 21 to 30 | which of `x19` to `x28` have been saved or lost                         |
//! | 31 to 35 | the [`Slot`] that `x19` has or would have. The others follow in order.  |
//! | 36       | whether they follow downwards                                           |
//!
//! Callee-saved registers that lie in no such order count as lost. Hardly any frame is found through
//! one, and a long rule would keep the function off the fast path.

use crate::walk::arch::{CALLEE_SAVED, LR};
use crate::walk::machine::WordSize;
use crate::walk::packed::{Kind, PackedRule};
use crate::walk::rule::{Cfa, Row, Rule, Saved};
use crate::walk::trace::Method;

const IN_LINK: u64 = 1 << 6;
const ANCHOR_SHIFT: u32 = 7;
const FROM_BASE: u64 = 1 << 15;
const FP_SHIFT: u32 = 16;
const CHANGED_SHIFT: u32 = 21;
const X19_SHIFT: u32 = 31;
const DOWNWARDS: u64 = 1 << 36;
const MARKS: u64 = PackedRule::DOUBTFUL | PackedRule::WRONG | PackedRule::CALLS_ONLY;

/// Five bits that name a word near the anchor. Zero names none.
#[derive(Clone, Copy)]
struct Slot(u64);

impl Slot {
    const ANCHOR: i32 = 16;

    /// The slot so many words above the anchor.
    fn new(words: i32) -> Option<Self> {
        let bits = words.wrapping_add(Self::ANCHOR);

        (1..32).contains(&bits).then_some(Self(bits as u64))
    }

    const fn words(self) -> Option<i32> {
        match self.0 & 31 {
            0 => None,
            bits => Some((bits as i32).wrapping_sub(Self::ANCHOR)),
        }
    }
}

/// How many words above the frame address a register is saved.
fn words(saved: Saved) -> Option<i32> {
    match saved {
        Saved::AtCfa(offset) if offset % 8 == 0 => Some(offset / 8),
        _ => None,
    }
}

/// The bits for the callee-saved registers of `row`, given the anchor's [`words`].
fn pack_callee_saved(row: &Row, anchor: i32) -> Option<u64> {
    // Where `x19` would be if the registers went upwards, and downwards, while all agree on that.
    let (mut changed, mut x19) = (0u64, [None; 2]);

    for (number, &saved) in (0i32..).zip(&row.callee_saved) {
        let own = match saved {
            Saved::Same => continue,
            Saved::Unknown | Saved::AtCfa(_) => words(saved),
            Saved::AtRegister(..) | Saved::InRegister(_) => return None,
        };

        for (place, step) in x19.iter_mut().zip([number, number.wrapping_neg()]) {
            *place = (own.map(|it| it.wrapping_sub(step)))
                .filter(|&it| changed == 0 || *place == Some(it));
        }
        changed |= 1 << number;
    }
    let order = match x19.map(|place| Slot::new(place?.wrapping_sub(anchor))) {
        [Some(Slot(bits)), _] => bits << X19_SHIFT,
        [_, Some(Slot(bits))] => (bits << X19_SHIFT) | DOWNWARDS,
        _ => 0,
    };

    Some((changed << CHANGED_SHIFT) | order)
}

impl PackedRule {
    /// 32-bit code is not walked.
    pub(super) const FRAME_POINTER_32: Self = Self::NONE;

    /// The guess that a frame record has been set up: see [`Rule::frame_pointer`].
    pub const FRAME_POINTER: Self = Self(
        Kind::FromFp as u64
            | ((Method::FramePointer as u64) << Self::METHOD_SHIFT)
            | (1 << ANCHOR_SHIFT)
            | FROM_BASE
            | ((Slot::ANCHOR as u64 - 1) << FP_SHIFT)
            | (((1 << CALLEE_SAVED.len()) - 1) << CHANGED_SHIFT)
            | (16 << Self::OFFSET_SHIFT),
    );

    /// This rule, which has only a kind and a method, with `row`.
    pub(super) fn with_row(self, row: &Row, _: WordSize) -> Option<Self> {
        let size = row.cfa.offset;
        let anchor = (words(row.return_address).or(words(row.fp)))
            .or_else(|| row.callee_saved.iter().find_map(|&it| words(it)));
        let mut bits = self.0 | pack_callee_saved(row, anchor.unwrap_or(0))?;

        if !(0..1 << (u64::BITS - Self::OFFSET_SHIFT)).contains(&size) || size % 8 != 0 {
            return None;
        }
        if let Some(anchor) = anchor {
            // Functions that differ only in their frame's size then differ in no other bit.
            bits |= match (u8::try_from(anchor.wrapping_add(size / 8)), anchor) {
                (Ok(above), -255..0) if above > 1 => {
                    u64::from(anchor.unsigned_abs()) << ANCHOR_SHIFT
                }
                (Ok(above), _) => (u64::from(above) << ANCHOR_SHIFT) | FROM_BASE,
                (_, -255..0) => u64::from(anchor.unsigned_abs()) << ANCHOR_SHIFT,
                _ => return None,
            };
        }
        match row.return_address {
            Saved::InRegister(LR) => bits |= IN_LINK,
            saved if words(saved).is_none() => return None,
            _ => {}
        }
        if row.fp != Saved::Same {
            bits |= Slot::new(words(row.fp)?.wrapping_sub(anchor?))?.0 << FP_SHIFT;
        }
        Some(Self(bits | ((size as u64) << Self::OFFSET_SHIFT)))
    }

    /// Whether the code of this rule has made a frame record, if the rule tells.
    ///
    /// Code that has not saved the link register needs none.
    pub fn keeps_frame_pointer(self) -> Option<bool> {
        (matches!(self.kind(), Kind::FromSp | Kind::FromFp) && !self.is_in_link())
            .then(|| self.fp_from_anchor() == Some(-1))
    }

    /// The row, given its frame address.
    pub(super) fn row(self, cfa: Cfa) -> Row {
        let at = |words: i32| Saved::AtCfa(self.anchor().wrapping_add(words).wrapping_mul(8));
        let step = if self.is(DOWNWARDS) { -1 } else { 1 };
        let saved = |number: usize| match Slot(self.0 >> X19_SHIFT).words() {
            _ if (self.0 >> CHANGED_SHIFT) & (1 << number) == 0 => Saved::Same,
            Some(x19) => at(x19.wrapping_add((number as i32).wrapping_mul(step))),
            None => Saved::Unknown,
        };

        Row {
            cfa,
            return_address: match self.is_in_link() {
                true => Saved::InRegister(LR),
                false => at(0),
            },
            fp: self.fp_from_anchor().map_or(Saved::Same, at),
            callee_saved: core::array::from_fn(saved),
        }
    }

    /// Whether the return address is still in the link register. If not, it is at the anchor.
    pub(in crate::walk) const fn is_in_link(self) -> bool {
        self.0 & IN_LINK != 0
    }

    /// How many words above the frame address the anchor lies.
    pub(in crate::walk) const fn anchor(self) -> i32 {
        let words = (self.0 >> ANCHOR_SHIFT) as u8 as i32;

        match self.0 & FROM_BASE {
            0 => words.wrapping_neg(),
            _ => words.wrapping_sub((self.offset() / 8) as i32),
        }
    }

    /// How many words above the anchor the frame pointer is saved, if it is.
    pub(in crate::walk) const fn fp_from_anchor(self) -> Option<i32> {
        Slot(self.0 >> FP_SHIFT).words()
    }

    /// This rule, with the callee-saved registers but the frame pointer where `other` has them.
    pub(in crate::walk) fn with_registers_of(self, other: Self) -> Self {
        let fuller = self.unpack().zip(other.unpack()).and_then(|(rule, other)| {
            let row = Row {
                callee_saved: other.row.callee_saved,
                ..rule.row
            };

            Self::new(&Rule { row, ..rule }, WordSize::Eight)
        });

        fuller.map_or(self, |it| it.with_marks(self.0 & MARKS))
    }
}
