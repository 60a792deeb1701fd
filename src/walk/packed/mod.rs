// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A rule in one 64-bit word, which is enough for all but about one row in a thousand.
//!
//! | bits     | hold                                                        |
//! |----------|-------------------------------------------------------------|
//! | 0 to 2   | the [`Kind`]                                                |
//! | 3 to 5   | the [`Method`]                                              |
//! | 6 to 36  | where registers are saved, in the architecture's own manner |
//! | 37 to 39 | marks, which say how far the row can be believed            |
//! | 40 to 63 | the frame address's distance from its base                  |

#[cfg(any(target_arch = "aarch64", CONFIG_ARM64))]
mod arm64;
#[cfg(not(any(target_arch = "aarch64", CONFIG_ARM64)))]
pub(super) mod x86;

use crate::walk::arch::{FP, SP};
use crate::walk::machine::{Position, WordSize};
use crate::walk::rule::{Action, Cfa, Rule};
use crate::walk::trace::Method;

/// What a [`PackedRule`] holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Kind {
    /// Nothing is known of the code.
    None = 0,
    /// See [`Action::FromSp`].
    FromSp = 1,
    /// See [`Action::FromFp`].
    FromFp = 2,
    /// See [`Action::Outermost`].
    Outermost = 3,
    /// See [`Action::Signal`].
    Signal = 4,
    /// The rule does not fit, and comes with a [`LongRule`](crate::walk::long::LongRule).
    Long = 5,
    /// The table's entry for the code is damaged.
    Damaged = 6,
    /// See [`Rule::to_goroutine`], whose argument is in the place of the frame address's distance.
    ToGoroutine = 7,
}

/// What a rule's tag gains if it counts from the frame pointer, and not from the stack pointer.
pub(super) const FP_TAG: u8 = Kind::FromFp as u8 - Kind::FromSp as u8;

/// A rule, or the lack of one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PackedRule(pub u64);

impl PackedRule {
    /// No rule.
    pub const NONE: Self = Self(Kind::None as u64);
    /// See [`Kind::Long`].
    pub const LONG: Self = Self(Kind::Long as u64);
    /// See [`Kind::Damaged`].
    pub const DAMAGED: Self = Self(Kind::Damaged as u64);

    /// A mark: the row holds unless another table says otherwise.
    pub(super) const DOUBTFUL: u64 = 1 << 37;
    /// A mark: the row is of a kind that its producer gets wrong.
    pub(super) const WRONG: u64 = 1 << 38;
    /// A mark: the row holds for return addresses, but elsewhere only the code can tell.
    pub(super) const CALLS_ONLY: u64 = 1 << 39;

    /// A mark of guesses, which have no use for the first two: the code keeps frame pointers.
    pub(super) const IN_FRAMED: u64 = Self::DOUBTFUL;

    /// The row of a stretch of code that keeps frame pointers, and has not been analysed.
    pub const FRAMED: Self = Self(Self::FRAME_POINTER.0 | Self::IN_FRAMED | Self::WRONG);

    /// No rule either, from a table that has been searched.
    pub const ABSENT: Self = Self(Self::WRONG);

    /// Where the frame address's distance from its base lies.
    pub const OFFSET_SHIFT: u32 = 40;

    const KIND: u64 = 7;
    const METHOD_SHIFT: u32 = 3;
    const TAG: u64 = (1 << 6) - 1;

    /// The guess that a frame pointer has been set up.
    pub fn frame_pointer(word: WordSize) -> Self {
        match word {
            WordSize::Eight => Self::FRAME_POINTER,
            WordSize::Four => Self::FRAME_POINTER_32,
        }
    }

    /// The rule of a frame that has no caller.
    pub(super) fn outermost(method: Method) -> Self {
        Self(Kind::Outermost as u64).with_method(method)
    }

    /// No rule, but how far from a frame's address the code lies that tells its rule.
    pub(super) fn pointer(distance: i32) -> Self {
        Self((distance as u64) << u32::BITS)
    }

    /// The distance, if this is a [`PackedRule::pointer`].
    pub(super) fn as_pointer(self) -> Option<i32> {
        (self.is_kind(Kind::None)).then_some((self.0 >> u32::BITS) as i32)
    }

    /// Packs `rule`, if it fits.
    pub fn new(rule: &Rule, word: WordSize) -> Option<Self> {
        let of = |kind: Kind| Self(kind as u64).with_method(rule.method);

        match rule.action {
            Action::Outermost => return Some(of(Kind::Outermost)),
            Action::Signal if rule.row.cfa.offset == 0 => return Some(of(Kind::Signal)),
            Action::ToGoroutine => {
                let m_curg = (rule.row.cfa.offset as u64) << Self::OFFSET_SHIFT;

                return Some(Self(of(Kind::ToGoroutine).0 | m_curg));
            }
            Action::FromSp => of(Kind::FromSp),
            Action::FromFp => of(Kind::FromFp),
            _ => return None,
        }
        .with_row(&rule.row, word)
    }

    /// The rule, if this holds all of one.
    pub fn unpack(self) -> Option<Rule> {
        let method = self.method();
        let (action, base) = match self.kind() {
            Kind::FromSp => (Action::FromSp, SP),
            Kind::FromFp => (Action::FromFp, FP),
            Kind::Outermost => return Some(Rule::without_row(method, Action::Outermost)),
            Kind::Signal => return Some(Rule::without_row(method, Action::Signal)),
            Kind::ToGoroutine => return Some(Rule::to_goroutine(self.offset())),
            Kind::None | Kind::Long | Kind::Damaged => return None,
        };

        Some(Rule {
            action,
            method,
            row: self.row(Cfa::at(base, self.offset() as i32)),
        })
    }

    /// What this holds.
    pub fn kind(self) -> Kind {
        match self.0 & Self::KIND {
            0 => Kind::None,
            1 => Kind::FromSp,
            2 => Kind::FromFp,
            3 => Kind::Outermost,
            4 => Kind::Signal,
            5 => Kind::Long,
            6 => Kind::Damaged,
            _ => Kind::ToGoroutine,
        }
    }

    /// Whether this holds a rule of `kind`.
    pub fn is_kind(self, kind: Kind) -> bool {
        self.0 & Self::KIND == kind as u64
    }

    /// The bits of the kind and the method.
    pub(super) const fn tag(self) -> u8 {
        (self.0 & Self::TAG) as u8
    }

    /// Whether a row with this rule is the answer for a frame at `position`.
    pub fn holds_at(self, position: Position) -> bool {
        !self.is_kind(Kind::None) && (position != Position::Exact || !self.is(Self::CALLS_ONLY))
    }

    /// Whether this row needs no look at the code, for a frame that was `found_by` some method.
    pub(super) fn settles(self, found_by: Method) -> bool {
        !(self.is_kind(Kind::None) || self.is(Self::IN_FRAMED) || found_by.is_guess())
    }

    /// Whether `mark` is set.
    pub(super) fn is(self, mark: u64) -> bool {
        self.0 & mark != 0
    }

    /// Where the rule comes from.
    pub fn method(self) -> Method {
        Method::from_number((self.0 >> Self::METHOD_SHIFT) as u8)
    }

    /// The frame address's distance from its base.
    pub(super) const fn offset(self) -> u32 {
        (self.0 >> Self::OFFSET_SHIFT) as u32
    }

    pub(super) fn with_method(self, method: Method) -> Self {
        Self(self.0 & !(7 << Self::METHOD_SHIFT) | ((method as u64) << Self::METHOD_SHIFT))
    }

    pub(super) fn with_marks(self, marks: u64) -> Self {
        Self(self.0 | marks)
    }

    /// This rule, if it is one, as a row that holds for return addresses alone.
    pub(super) fn for_calls_only(self) -> Self {
        self.with_marks(if self == Self::NONE {
            0
        } else {
            Self::CALLS_ONLY
        })
    }

    /// This rule, without the marks that only matter while tables are compared.
    pub(super) fn believed(self) -> Self {
        Self(self.0 & !(Self::DOUBTFUL | Self::WRONG))
    }
}
