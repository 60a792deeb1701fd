// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Runs instructions on formulas that stand for the registers of one frame, at its *origin*.

use crate::walk::arch::{Register, FP, LR, SP};
use crate::walk::code::arm64::decode::{Access, Effect};
use crate::walk::code::guess::Guess;
use crate::walk::machine::WordSize;
use crate::walk::rule::{Cfa, Saved};

/// The registers that hold a large frame's size. gcc, LLVM and Go each have their own.
const SCRATCH: u64 = (1 << 12) | (1 << 13) | (1 << 16) | (1 << 17) | (1 << 27);

/// A register's value at the origin plus a constant.
pub(super) type Place = (Register, i32);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Value {
    Sum(Place),
    /// What the stack held there at the origin.
    Loaded(Place),
    Unknown,
}

impl Value {
    pub(super) const OWN_FP: Self = Self::Sum((FP, 0));
    pub(super) const OWN_LINK: Self = Self::Sum((LR, 0));

    pub(super) fn plus(self, distance: i32) -> Self {
        match self {
            _ if distance == 0 => self,
            Self::Sum((base, offset)) => Self::Sum((base, offset.wrapping_add(distance))),
            _ => Self::Unknown,
        }
    }

    /// The place on the stack that this points to.
    pub(super) fn place(self) -> Option<Place> {
        match self {
            Self::Sum(place @ (SP | FP, _)) => Some(place),
            _ => None,
        }
    }
}

/// What some instructions in a row have done.
#[derive(Clone, Copy)]
pub(super) struct Path {
    /// The next instruction.
    pub(super) at: u64,
    pub(super) sp: Value,
    pub(super) fp: Value,
    pub(super) link: Value,
    /// Where the origin's frame pointer has been stored.
    pub(super) saved_fp: Option<Place>,
    /// Where its link register has.
    pub(super) saved_link: Option<Place>,
    /// The stack pointer at the first jump since the link register was set, which may be a tail call.
    pub(super) sp_at_jump: Option<Value>,
    /// How far it has run from the origin when it first jumps, or else the most.
    pub(super) straight: u16,
    /// The last other register to get an address or a word of the stack.
    other: (Register, Value),
    /// The last scratch register to get a constant, as for a large frame's size.
    constant: Option<(Register, i32)>,
}

impl Path {
    pub(super) const fn new(at: u64) -> Self {
        Self {
            at,
            sp: Value::Sum((SP, 0)),
            fp: Value::OWN_FP,
            link: Value::OWN_LINK,
            saved_fp: None,
            saved_link: None,
            sp_at_jump: None,
            straight: u16::MAX,
            other: (SP, Value::Unknown),
            constant: None,
        }
    }

    /// A bit for each register whose value it follows.
    pub(super) fn watched(&self) -> u64 {
        let frame = (1 << SP.0) | (1 << FP.0) | (1 << LR.0);

        frame | SCRATCH | 1u64.wrapping_shl(self.other.0 .0.into())
    }

    /// Goes on at `target`, from a jump that lies `distance` past the origin.
    pub(super) fn jump(&mut self, target: u64, distance: u64) {
        self.at = target;
        if self.straight == u16::MAX {
            self.straight = distance as u16;
        }
    }

    pub(super) fn get(&self, register: Register) -> Value {
        match register {
            SP => self.sp,
            FP => self.fp,
            LR => self.link,
            _ if register == self.other.0 => self.other.1,
            _ => Value::Unknown,
        }
    }

    fn set(&mut self, register: Register, value: Value) {
        self.constant = self.constant.filter(|it| it.0 != register);
        match register {
            SP => self.sp = value,
            FP => self.fp = value,
            LR => (self.link, self.sp_at_jump) = (value, None),
            _ if register == self.other.0 || value != Value::Unknown => {
                self.other = (register, value)
            }
            _ => {}
        }
    }

    fn constant(&self, register: Register) -> Option<i32> {
        self.constant.filter(|it| it.0 == register).map(|it| it.1)
    }

    /// Runs an instruction, but for where it jumps.
    #[inline(never)]
    pub(super) fn apply(&mut self, effect: Effect) {
        match effect {
            Effect::Call => {
                (self.link, self.other.1, self.constant) = (Value::Unknown, Value::Unknown, None);
            }
            Effect::Access(access) => self.access(&access),
            Effect::Add(to, from, distance) => self.set(to, self.get(from).plus(distance)),
            Effect::AddRegister(to, from, other, sign) => {
                let distance = self.constant(other).map(|it| it.wrapping_mul(sign.into()));

                self.set(
                    to,
                    distance.map_or(Value::Unknown, |it| self.get(from).plus(it)),
                );
            }
            Effect::Set(to, value) if SCRATCH.wrapping_shr(to.0.into()) & 1 != 0 => {
                self.set(to, Value::Unknown);
                self.constant = Some((to, value));
            }
            Effect::SetHigh(to, high) if self.constant(to).is_some() => {
                self.constant = self
                    .constant
                    .map(|(_, low)| (to, low & 0xffff | (high << 16)));
            }
            Effect::Set(to, _) | Effect::SetHigh(to, _) | Effect::Write(to) => {
                self.set(to, Value::Unknown)
            }
            _ => {}
        }
    }

    fn access(&mut self, access: &Access) {
        let base = self.get(access.base);

        for (register, distance) in access.registers.into_iter().zip([0, 8]) {
            let Some(register) = register else {
                continue;
            };
            let place = base.plus(access.offset.wrapping_add(distance)).place();

            match (access.is_load, place) {
                (true, None) => self.set(register, Value::Unknown),
                (true, _) if place == self.saved_link => self.set(register, Value::OWN_LINK),
                (true, _) if place == self.saved_fp => self.set(register, Value::OWN_FP),
                (true, Some(place)) => self.set(register, Value::Loaded(place)),
                (false, _) => match self.get(register) {
                    Value::OWN_LINK => self.saved_link = self.saved_link.or(place),
                    Value::OWN_FP if register == FP => self.saved_fp = self.saved_fp.or(place),
                    _ => {}
                },
            }
        }
        if access.moves != 0 {
            self.set(access.base, base.plus(access.moves));
        }
    }

    /// The rule at the origin, if the function now returns to `target` with this stack pointer.
    pub(super) fn returns(&self, sp: Value, target: Value) -> Option<Guess> {
        let is_from_record = target == Value::Loaded((FP, 8));
        // A function that reads its record through the frame pointer need not know its stack pointer.
        let Some((base, size)) = sp.place().filter(|it| it.0 == FP || !is_from_record) else {
            return is_from_record.then(|| Guess::frame_pointer(WordSize::Eight));
        };
        let saved = |(from, offset): Place| match from == base {
            true => Saved::AtCfa(offset.wrapping_sub(size)),
            false => Saved::AtRegister(from, offset),
        };
        let return_address = match target {
            Value::OWN_LINK if base == SP => Saved::InRegister(LR),
            // Nothing is kept below the stack pointer.
            Value::Loaded((SP, ..0)) => return None,
            Value::Loaded(place) if place.0 != base || place.1 < size => saved(place),
            _ => return None,
        };
        let fp = match self.fp {
            Value::OWN_FP => Saved::Same,
            Value::Loaded(place) => saved(place),
            // Go computes its caller's, which points to the word below the caller's frame.
            Value::Sum(place) if place == (base, size.wrapping_sub(8)) => saved((SP, -8)),
            _ => Saved::Unknown,
        };

        (size >= 0).then(|| Guess::new(Cfa::at(base, size), return_address, fp))
    }
}
