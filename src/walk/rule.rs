// SPDX-License-Identifier: GPL-2.0 OR MIT

//! How to get from a frame to its caller, whichever format said so.
//!
//! This is the form that is executed. Tables hold rules in the smaller forms of `packed.rs` and
//! `long.rs`.

use crate::walk::arch::{Register, CALLEE_SAVED, FP, LINK, SIGNAL_SP_OFFSET, SP};
use crate::walk::machine::WordSize;
use crate::walk::trace::Method;

/// How to find the canonical frame address, which becomes the caller's stack pointer.
///
/// It is `base + index * scale + offset`, or, with `then_load`, the word there plus that amount.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cfa {
    /// The register to start from.
    pub base: Register,
    /// A second register and its scale.
    pub index: Option<(Register, u8)>,
    /// A constant to add.
    pub offset: i32,
    /// What to add after loading from the sum, if the sum is to be loaded from.
    pub then_load: Option<i32>,
}

impl Cfa {
    /// A register plus a constant.
    pub const fn at(base: Register, offset: i32) -> Self {
        Self {
            base,
            index: None,
            offset,
            then_load: None,
        }
    }
}

/// The frame address that a table gives the trampoline of the kernel's signal frames.
pub const SIGNAL_CFA: Cfa = Cfa {
    then_load: Some(0),
    ..Cfa::at(SP, SIGNAL_SP_OFFSET)
};

/// Where the caller's value of a register is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Saved {
    /// Still in the register.
    Same,
    /// Lost, or not recorded.
    Unknown,
    /// In memory, this far from the frame address.
    AtCfa(i32),
    /// In memory, this far from where a register points.
    AtRegister(Register, i32),
    /// In another register.
    InRegister(Register),
}

/// One row of a table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Row {
    /// The frame address.
    pub cfa: Cfa,
    /// The return address. [`Saved::Unknown`] marks the outermost frame.
    pub return_address: Saved,
    /// The frame pointer.
    pub fp: Saved,
    /// The registers of [`CALLEE_SAVED`], in its order.
    pub callee_saved: [Saved; CALLEE_SAVED.len()],
}

impl Row {
    /// The row of a frame that has no caller.
    pub const OUTERMOST: Self = Self {
        cfa: Cfa::at(SP, 0),
        return_address: Saved::Unknown,
        fp: Saved::Unknown,
        callee_saved: [Saved::Unknown; CALLEE_SAVED.len()],
    };

    /// The row of a function that has set up a frame pointer.
    ///
    /// On arm64 a frame record may lie anywhere in its frame, so the true frame address may be higher.
    pub const fn frame_pointer(word: WordSize) -> Self {
        let word = word as i32;

        Self {
            cfa: Cfa::at(FP, word.wrapping_mul(2)),
            return_address: Saved::AtCfa(word.wrapping_neg()),
            fp: Saved::AtCfa(word.wrapping_mul(-2)),
            callee_saved: [Saved::Unknown; CALLEE_SAVED.len()],
        }
    }

    /// The row of a function's first instruction.
    pub const fn function_entry(word: WordSize) -> Self {
        let word = word as i32;
        let (pushed, return_address) = match LINK {
            Some(link) => (0, Saved::InRegister(link)),
            None => (word, Saved::AtCfa(word.wrapping_neg())),
        };

        Self {
            cfa: Cfa::at(SP, pushed),
            return_address,
            fp: Saved::Same,
            callee_saved: [Saved::Same; CALLEE_SAVED.len()],
        }
    }

    /// Corrects the rows that arm64's toolchains get wrong.
    fn mend(&mut self, word: WordSize) {
        let (size, is_from_sp) = (self.cfa.offset, self.cfa == Cfa::at(SP, self.cfa.offset));
        let saves_nothing =
            || (self.callee_saved.iter().chain([&self.fp])).all(|it| *it == Saved::Same);

        match (self.return_address, self.fp, size) {
            // glibc's `_Fork` names a copy of a link register that a call has spoilt.
            (Saved::InRegister(Register(0)), Saved::AtCfa(record @ ..-8), _) => {
                self.return_address = Saved::AtCfa(record.wrapping_add(8))
            }
            // The frame is gone, and LLVM says only later that registers are restored. A signal
            // can overwrite their places, for there is no red zone.
            (Saved::AtCfa(..0), _, 0) | (Saved::AtCfa(8), _, -16) if is_from_sp => {
                *self = Self::function_entry(word)
            }
            // glibc's lazy resolver leaves out the two words that the PLT has pushed for it.
            (Saved::AtCfa(8), _, 0..0x7fff_fff0) if is_from_sp && saves_nothing() => {
                (self.cfa.offset, self.return_address) = (size.wrapping_add(16), Saved::AtCfa(-8))
            }
            _ => {}
        }
    }

    /// How a walk executes this row.
    pub(super) fn action(&self, word: WordSize) -> Action {
        let Cfa { base, offset, .. } = self.cfa;
        // The return address is where a call leaves it, or where compilers save it from there.
        let has_common_return = match self.return_address {
            Saved::Unknown => return Action::Outermost,
            Saved::AtCfa(..0) if LINK.is_some() => offset > 0,
            place => {
                place == Self::function_entry(word).return_address
                    && offset >= i32::from(LINK.is_none())
            }
        };
        let is_common = has_common_return
            && self.cfa == Cfa::at(base, offset)
            && matches!(self.fp, Saved::Same | Saved::AtCfa(..0));

        match base {
            SP if is_common => Action::FromSp,
            FP if is_common => Action::FromFp,
            _ => Action::General,
        }
    }
}

/// What a [`Rule`] asks of the walk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Action {
    /// The common row: the frame address is the stack pointer plus a constant, and the return address
    /// and the frame pointer are each where the call left them, or saved below it.
    FromSp,
    /// As [`Action::FromSp`], from the frame pointer.
    FromFp,
    /// Any other row.
    General,
    /// Any row that leads to a frame which was interrupted, and made no call.
    Interrupted,
    /// There is no caller.
    Outermost,
    /// The kernel's signal frame lies at the stack pointer.
    Signal,
    /// Just past a `clone` system call: the parent is as at a function's entry, and the child,
    /// whose result register is zero, has no caller.
    AfterClone,
    /// The row is made of DWARF expressions, which must be run against the registers.
    Evaluate,
    /// Go has switched to its thread's system stack, and the caller is on the goroutine's.
    ToGoroutine,
}

/// How to leave one frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rule {
    /// What the walk is to do.
    pub action: Action,
    /// Where the rule comes from.
    pub method: Method,
    /// The row, which means something for the first four actions only.
    pub row: Row,
}

impl Rule {
    /// The rule that executes `row`.
    pub fn new(method: Method, row: &Row, word: WordSize) -> Self {
        let mut rule = Self::without_row(method, Action::Outermost);

        if row.return_address != Saved::Unknown {
            rule.row = *row;
            if LINK.is_some() {
                rule.row.mend(word);
            }
            rule.action = rule.row.action(word);
        }
        rule
    }

    /// A rule that has no row: any action but the first four.
    pub const fn without_row(method: Method, action: Action) -> Self {
        Self {
            action,
            method,
            row: Row::OUTERMOST,
        }
    }

    /// The guess that a frame pointer has been set up.
    pub fn frame_pointer(word: WordSize) -> Self {
        Self::new(Method::FramePointer, &Row::frame_pointer(word), word)
    }

    /// The guess that the frame is one of Go's switches of stacks.
    ///
    /// `m_curg` is where the runtime's record of a thread names its goroutine, or 0 if the frame does.
    pub const fn to_goroutine(m_curg: u32) -> Self {
        let mut rule = Self::without_row(Method::Guess, Action::ToGoroutine);

        rule.row.cfa.offset = m_curg as i32;
        rule
    }
}
