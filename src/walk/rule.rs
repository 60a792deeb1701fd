// SPDX-License-Identifier: GPL-2.0 OR MIT

//! How to get from a frame to its caller, whichever format said so.
//!
//! Readers of tables build a [`Row`]. [`Rule`] is the same in 24 bytes, and is all that is cached.

use crate::walk::arch::{Register, CALLEE_SAVED, FP, SIGNAL_SP_OFFSET, SP};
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
    /// The row of a function that has set up a frame pointer.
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

        Self {
            cfa: Cfa::at(SP, word),
            return_address: Saved::AtCfa(word.wrapping_neg()),
            fp: Saved::Same,
            callee_saved: [Saved::Same; CALLEE_SAVED.len()],
        }
    }
}

/// What a [`Rule`] asks of the walk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Action {
    /// The common row: the frame address is the stack pointer plus a positive constant, the return
    /// address lies just below it, and the frame pointer is unchanged or saved relative to it.
    FromSp,
    /// As [`Action::FromSp`], from the frame pointer.
    FromFp,
    /// Any other row.
    General,
    /// There is no caller.
    Outermost,
    /// The kernel's signal frame lies at the stack pointer.
    Signal,
    /// Just past a `clone` system call: the parent is as at a function's entry, and the child,
    /// whose result register is zero, has no caller.
    AfterClone,
    /// The row does not fit a rule. Its table must be evaluated against the registers.
    Evaluate,
}

/// A [`Saved`] in two bytes: a tag in the low two bits, over an offset that is a multiple of four.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Packed(i16);

impl Packed {
    const TAG: i16 = 3;
    const AT_CFA: i16 = 0;
    const AT_FP: i16 = 1;
    const AT_SP: i16 = 2;
    const IN_REGISTER: i16 = 3;
    const SAME: Self = Self(0);
    const UNKNOWN: Self = Self(-1);

    fn new(saved: Saved) -> Option<Self> {
        let (tag, offset) = match saved {
            Saved::Same => return Some(Self::SAME),
            Saved::Unknown => return Some(Self::UNKNOWN),
            Saved::AtCfa(0) => return None,
            Saved::AtCfa(offset) => (Self::AT_CFA, offset),
            Saved::AtRegister(FP, offset) => (Self::AT_FP, offset),
            Saved::AtRegister(SP, offset) => (Self::AT_SP, offset),
            Saved::AtRegister(..) => return None,
            Saved::InRegister(register) => (Self::IN_REGISTER, i32::from(register.0) << 2),
        };
        let offset = i16::try_from(offset).ok()?;

        (offset & Self::TAG == 0).then_some(Self(offset | tag))
    }

    fn get(self) -> Saved {
        let offset = i32::from(self.0 & !Self::TAG);

        match (self, self.0 & Self::TAG) {
            (Self::SAME, _) => Saved::Same,
            (Self::UNKNOWN, _) => Saved::Unknown,
            (_, Self::AT_CFA) => Saved::AtCfa(offset),
            (_, Self::AT_FP) => Saved::AtRegister(FP, offset),
            (_, Self::AT_SP) => Saved::AtRegister(SP, offset),
            _ => Saved::InRegister(Register((offset >> 2) as u8)),
        }
    }
}

/// A [`Rule`] in eight bytes, which are all of it if its row is a common one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub(super) struct FastRule {
    pub(super) action: Action,
    pub(super) method: Method,
    /// The saved frame pointer's distance from the frame address, or zero.
    pub(super) fp_offset: i16,
    /// The frame address's distance from its base.
    pub(super) cfa_offset: i32,
}

impl FastRule {
    /// Leaves the frame to the general code.
    pub(super) const NONE: Self = Self {
        action: Action::General,
        method: Method::Guess,
        fp_offset: 0,
        cfa_offset: 0,
    };
}

/// How to leave one frame.
///
/// In this order, an error that shares a `Result` with it overlaps no wider field.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Rule {
    action: Action,
    method: Method,
    base: Register,
    /// The index register in the low five bits and its scale's logarithm above, or `NO_INDEX`.
    index: u8,
    offset: i32,
    /// [`Cfa::then_load`], or `NO_LOAD`.
    then_load: i16,
    return_address: Packed,
    fp: Packed,
    callee_saved: [Packed; CALLEE_SAVED.len()],
}

impl Rule {
    const NO_INDEX: u8 = u8::MAX;
    const NO_LOAD: i16 = i16::MIN;

    /// A rule that has no row: any action but the first three.
    pub const fn without_row(method: Method, action: Action) -> Self {
        Self {
            action,
            method,
            base: SP,
            index: Self::NO_INDEX,
            offset: 0,
            then_load: Self::NO_LOAD,
            return_address: Packed::UNKNOWN,
            fp: Packed::UNKNOWN,
            callee_saved: [Packed::UNKNOWN; CALLEE_SAVED.len()],
        }
    }

    /// The guess that a 32-bit signal frame keeps its registers this far above the stack pointer.
    pub const fn signal_32(distance: i32) -> Self {
        Self {
            offset: distance,
            ..Self::without_row(Method::Guess, Action::Signal)
        }
    }

    /// What [`Rule::signal_32`] was given.
    pub fn signal_distance(&self) -> i32 {
        self.offset
    }

    /// Packs a row. One that does not fit becomes [`Action::Evaluate`].
    pub fn new(method: Method, row: &Row, word: WordSize) -> Self {
        if row.return_address == Saved::Unknown {
            return Self::without_row(method, Action::Outermost);
        }
        Self::pack(method, row, word).unwrap_or(Self::without_row(method, Action::Evaluate))
    }

    /// The guess that a frame pointer has been set up.
    pub fn frame_pointer(word: WordSize) -> Self {
        Self::new(Method::FramePointer, &Row::frame_pointer(word), word)
    }

    fn pack(method: Method, row: &Row, word: WordSize) -> Option<Self> {
        let Cfa { base, offset, .. } = row.cfa;
        let common = row.cfa == Cfa::at(base, offset)
            && offset > 0
            && row.return_address == Row::function_entry(word).return_address
            && matches!(row.fp, Saved::Same | Saved::AtCfa(_));

        let mut callee_saved = [Packed::UNKNOWN; CALLEE_SAVED.len()];
        for (packed, saved) in callee_saved.iter_mut().zip(row.callee_saved) {
            *packed = Packed::new(saved)?;
        }

        Some(Self {
            action: match base {
                SP if common => Action::FromSp,
                FP if common => Action::FromFp,
                _ => Action::General,
            },
            method,
            base,
            index: match row.cfa.index {
                None => Self::NO_INDEX,
                Some((Register(number @ 0..31), scale)) if scale.is_power_of_two() => {
                    number | ((scale.trailing_zeros() as u8) << 5)
                }
                Some(_) => return None,
            },
            offset,
            then_load: match row.cfa.then_load {
                None => Self::NO_LOAD,
                Some(add) => i16::try_from(add).ok().filter(|&a| a != Self::NO_LOAD)?,
            },
            return_address: Packed::new(row.return_address)?,
            fp: Packed::new(row.fp)?,
            callee_saved,
        })
    }

    /// What the walk is to do.
    #[inline(always)]
    pub fn action(&self) -> Action {
        self.action
    }

    /// Where the rule comes from.
    #[inline(always)]
    pub fn method(&self) -> Method {
        self.method
    }

    /// What the tight loop needs of the rule.
    #[inline(always)]
    pub(super) fn fast(&self) -> FastRule {
        FastRule {
            action: self.action,
            method: self.method,
            fp_offset: self.fp.0,
            cfa_offset: self.offset,
        }
    }

    /// Unpacks the row. It means something for the first three actions only.
    pub fn row(&self) -> Row {
        Row {
            cfa: Cfa {
                base: self.base,
                index: (self.index != Self::NO_INDEX)
                    .then_some((Register(self.index & 31), 1 << (self.index >> 5))),
                offset: self.offset,
                then_load: (self.then_load != Self::NO_LOAD).then_some(self.then_load.into()),
            },
            return_address: self.return_address.get(),
            fp: self.fp.get(),
            callee_saved: self.callee_saved.map(Packed::get),
        }
    }
}
