// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A rule that was read from machine code.

use crate::walk::long::LongRule;
use crate::walk::machine::WordSize;
use crate::walk::packed::PackedRule;
use crate::walk::rule::{Action, Cfa, Row, Rule, Saved};
use crate::walk::trace::{End, Method};

/// How much work a guess or a sweep is worth, from least to most.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd)]
pub enum Effort {
    /// The rule lasts for one process, and the walk checks where it leads.
    Generated,
    /// The code keeps frame pointers, so the last resort is nearly always right.
    Framed,
    /// A walk waits for any other code of a file.
    File,
    /// The worker compiles ahead. Its sweeps give the same rows as a walk's, and go on for longer.
    Ahead,
}

/// A [`Rule`] that has lost the callee-saved registers, and so takes far less of the kernel's stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Guess {
    /// What the walk is to do, if that is more than to execute the row.
    pub(super) action: Option<Action>,
    pub(super) method: Method,
    pub(super) cfa: Cfa,
    pub(super) return_address: Saved,
    pub(super) fp: Saved,
}

#[cfg_attr(not(CONFIG_USTACK_MACHINE_CODE), expect(dead_code))]
impl Guess {
    pub(super) const OUTERMOST: Self = Self::special(Action::Outermost, 0);

    pub(super) const fn new(cfa: Cfa, return_address: Saved, fp: Saved) -> Self {
        Self {
            action: None,
            method: Method::Guess,
            cfa,
            return_address,
            fp,
        }
    }

    /// An action that has no row. `offset` is its argument.
    pub(super) const fn special(action: Action, offset: i32) -> Self {
        let cfa = Cfa::at(Row::OUTERMOST.cfa.base, offset);

        Self {
            action: Some(action),
            ..Self::new(cfa, Saved::Unknown, Saved::Unknown)
        }
    }

    /// The guess that a frame pointer has been set up.
    pub(super) const fn frame_pointer(word: WordSize) -> Self {
        let row = Row::frame_pointer(word);

        Self {
            method: Method::FramePointer,
            ..Self::new(row.cfa, row.return_address, row.fp)
        }
    }

    /// The guess that the function has done nothing yet.
    pub(in crate::walk) const fn function_entry(word: WordSize) -> Self {
        let row = Row::function_entry(word);

        Self::new(row.cfa, row.return_address, row.fp)
    }

    /// The whole rule.
    pub fn rule(&self, word: WordSize) -> Rule {
        let (method, mut row) = (self.method, Row::OUTERMOST);

        (row.cfa, row.return_address, row.fp) = (self.cfa, self.return_address, self.fp);
        Rule {
            action: self.action.unwrap_or_else(|| row.action(word)),
            method,
            row,
        }
    }

    /// The packed rule, or [`PackedRule::NONE`] if it does not fit.
    #[inline(never)]
    pub fn packed(&self, word: WordSize) -> PackedRule {
        PackedRule::new(&self.rule(word), word).unwrap_or_default()
    }

    /// See [`LongRule::pack`].
    #[inline(never)]
    pub fn keep(&self, long: &mut LongRule, word: WordSize) -> Result<PackedRule, End> {
        long.pack(&self.rule(word), word)
    }
}
