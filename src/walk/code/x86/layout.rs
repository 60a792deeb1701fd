// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What a function has done to its frame so far, and how each instruction changes that.

use crate::walk::arch::{self, CALLEE_SAVED};
use crate::walk::code::x86::effect::{Effect, BP};
use crate::walk::machine::WordSize;
use crate::walk::packed::{Kind, PackedRule};
use crate::walk::rule::{Action, Cfa, Row, Rule, Saved};
use crate::walk::trace::Method;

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

    /// The layout that a guessed rule stands for, if there is one.
    pub(super) fn of(rule: &Rule) -> Option<Self> {
        let below = Some(rule.row.cfa.offset);
        let (sp, fp) = match rule.action {
            Action::FromSp => (below, None),
            Action::FromFp => (None, below),
            _ => return None,
        };
        let saved_fp = match rule.row.fp {
            Saved::AtCfa(offset) => Some(offset.wrapping_neg()),
            _ => None,
        };

        Some(Self { sp, fp, saved_fp })
    }

    pub(super) fn rule(&self, word: WordSize) -> Rule {
        let cfa = match self.fp {
            Some(below) => Cfa::at(arch::FP, below),
            None => Cfa::at(arch::SP, self.sp.unwrap_or(0)),
        };

        guessed_rule(cfa, self.saved_fp, word)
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
pub(super) fn guessed_rule(cfa: Cfa, saved_fp: Option<i32>, word: WordSize) -> Rule {
    let row = Row {
        cfa,
        fp: saved_fp.map_or(Saved::Same, |below| Saved::AtCfa(below.wrapping_neg())),
        callee_saved: [Saved::Unknown; CALLEE_SAVED.len()],
        ..Row::function_entry(word)
    };
    let method = match row == Row::frame_pointer(word) {
        true => Method::FramePointer,
        false => Method::Guess,
    };

    Rule::new(method, &row, word)
}

/// Whether `rule` counts from the stack pointer, in a frame that may well have a frame pointer.
pub(super) fn pops_fp_last(rule: &Rule, word: WordSize) -> bool {
    rule.action == Action::FromSp && rule.row.fp == Row::frame_pointer(word).fp
}
