// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What a function has done to its frame so far, and how each instruction changes that.

use crate::walk::arch;
use crate::walk::code::guess::Guess;
use crate::walk::code::x86::effect::{Effect, BP};
use crate::walk::machine::WordSize;
use crate::walk::packed::{Kind, PackedRule};
use crate::walk::rule::{Cfa, Saved};

/// A frame at one instruction. Each field is a distance below the frame address.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Layout {
    /// The stack pointer, if it is known.
    pub(super) sp: Option<i32>,
    /// The frame pointer, if one is set up.
    pub(super) fp: Option<i32>,
    /// The caller's frame pointer, if it has been saved.
    pub(super) saved_fp: Option<i32>,
}

impl Layout {
    /// At a function's first instruction.
    pub(super) const fn entry(word: WordSize) -> Self {
        Self {
            sp: Some(word as i32),
            fp: None,
            saved_fp: None,
        }
    }

    /// The layout that a guess stands for, if there is one.
    pub(super) fn of(guess: &Guess) -> Option<Self> {
        let Cfa { base, offset, .. } = guess.cfa;
        let saved_fp = match guess.fp {
            Saved::AtCfa(offset) => Some(offset.wrapping_neg()),
            _ => None,
        };
        let (sp, fp) = match base {
            _ if guess.action.is_some() || guess.cfa != Cfa::at(base, offset) => return None,
            _ if offset <= 0 || saved_fp.is_some_and(|it| it <= 0) => return None,
            arch::SP => (Some(offset), None),
            arch::FP => (None, Some(offset)),
            _ => return None,
        };

        Some(Self { sp, fp, saved_fp })
    }

    pub(super) fn guess(&self, word: WordSize) -> Guess {
        let cfa = match self.fp {
            Some(below) => Cfa::at(arch::FP, below),
            None => Cfa::at(arch::SP, self.sp.unwrap_or(0)),
        };

        guessed(cfa, self.saved_fp, word)
    }

    /// The same rule, or [`PackedRule::NONE`] if it does not fit.
    pub(super) fn packed(&self, word: WordSize) -> PackedRule {
        let (kind, below) = self
            .fp
            .map_or((Kind::FromSp, self.sp), |_| (Kind::FromFp, self.fp));

        below
            .and_then(|it| PackedRule::guessed(kind, it, self.saved_fp, word))
            .unwrap_or_default()
    }

    /// The layout after an instruction, unless the frame address is lost with it.
    #[inline]
    pub(super) fn after(mut self, effect: Effect, word: WordSize) -> Option<Self> {
        let above = |below: Option<i32>, distance: i32| below.map(|it| it.wrapping_sub(distance));
        let size = word as i32;

        match effect {
            Effect::MoveSp(distance) => self.sp = above(self.sp, distance),
            Effect::PushFp => {
                self.sp = above(self.sp, size.wrapping_neg());
                self.saved_fp = self.saved_fp.or(self.sp);
            }
            Effect::StoreFp(place) => self.saved_fp = self.saved_fp.or(above(self.sp, place)),
            Effect::PopFp | Effect::Leave => {
                let top = self.sp.filter(|_| effect == Effect::PopFp).or(self.fp);

                self.load_fp(top);
                self.sp = above(top, size);
            }
            Effect::LoadFp(place) => self.load_fp(above(self.sp, place)),
            // Unless it points at its old value, the register is a pointer like any other.
            Effect::SetFp(place) => {
                self.fp = above(self.sp, place).filter(|&at| Some(at) == self.saved_fp);
            }
            Effect::SetSp(BP, distance) => self.sp = above(self.fp, distance),
            Effect::SetSp(..) | Effect::LoadSp(..) | Effect::LoseSp => self.sp = None,
            _ => return Some(self),
        }
        (self.sp.or(self.fp)? >= size).then_some(self)
    }

    fn load_fp(&mut self, from: Option<i32>) {
        self.fp = None;
        self.saved_fp = self.saved_fp.filter(|&at| Some(at) != from);
    }

    /// Whether a compiler would make a call with the stack pointer `distance` bytes higher.
    pub(super) fn suits_call(&self, distance: i32, word: WordSize) -> bool {
        match (self.sp.map(|sp| sp.wrapping_sub(distance)), word) {
            _ if self.fp.is_some() => true,
            (Some(below), WordSize::Eight) => below % 16 == 0,
            (below, _) => below != Some(word as i32),
        }
    }
}

/// The rule with this frame address, and the caller's frame pointer so far below it.
pub(super) fn guessed(cfa: Cfa, saved_fp: Option<i32>, word: WordSize) -> Guess {
    let usual = Guess::frame_pointer(word);
    let fp = saved_fp.map_or(Saved::Same, |below| Saved::AtCfa(below.wrapping_neg()));

    match (cfa, fp) == (usual.cfa, usual.fp) {
        true => usual,
        false => Guess::new(cfa, usual.return_address, fp),
    }
}
