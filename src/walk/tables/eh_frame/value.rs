// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What expressions compute with: numbers, and the few formulas that a rule can hold.
//!
//! Throughout, [`End::NoRule`] means that a result is not known. Without registers, that is when it
//! has none of these forms.

use crate::walk::arch::Register;
use crate::walk::rule::Cfa;
use crate::walk::trace::End;

pub(super) const AND: u8 = 0x1a;
pub(super) const DIV: u8 = 0x1b;
pub(super) const MINUS: u8 = 0x1c;
pub(super) const MOD: u8 = 0x1d;
pub(super) const MUL: u8 = 0x1e;
pub(super) const OR: u8 = 0x21;
pub(super) const PLUS: u8 = 0x22;
pub(super) const SHL: u8 = 0x24;
pub(super) const SHR: u8 = 0x25;
pub(super) const SHRA: u8 = 0x26;
pub(super) const XOR: u8 = 0x27;
pub(super) const EQ: u8 = 0x29;
pub(super) const GE: u8 = 0x2a;
pub(super) const GT: u8 = 0x2b;
pub(super) const LE: u8 = 0x2c;
pub(super) const LT: u8 = 0x2d;
pub(super) const NE: u8 = 0x2e;

/// Files are loaded at multiples of this, so the bits of an address below it are as linked.
const LOAD_ALIGNMENT: u64 = 4096;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Value {
    Number(u64),
    /// Wherever this address of the file is loaded.
    Linked(u64),
    /// The frame address plus this.
    FromCfa(i32),
    /// A register times a scale.
    Scaled(Register, u8),
    /// A sum of registers, or what is loaded from there.
    Formula(Cfa),
}

impl Value {
    pub(super) fn number(&self) -> Result<u64, End> {
        match *self {
            Self::Number(number) => Ok(number),
            _ => Err(End::NoRule),
        }
    }

    /// The register and the offset that this is the sum of.
    pub(super) fn register_and_offset(self) -> Option<(Register, i32)> {
        match self {
            Self::Formula(sum) if sum == Cfa::at(sum.base, sum.offset) => {
                Some((sum.base, sum.offset))
            }
            _ => None,
        }
    }

    pub(super) fn plus(&self, number: u64) -> Result<Self, End> {
        let add = |offset: i32| {
            let sum = i64::from(offset).wrapping_add(number as i64);
            i32::try_from(sum).map_err(|_| End::NoRule)
        };

        Ok(match *self {
            Self::Number(own) => Self::Number(own.wrapping_add(number)),
            Self::Linked(own) => Self::Linked(own.wrapping_add(number)),
            Self::FromCfa(offset) => Self::FromCfa(add(offset)?),
            Self::Scaled(..) => return Err(End::NoRule),
            Self::Formula(mut formula) => {
                let last = formula.then_load.as_mut().unwrap_or(&mut formula.offset);
                *last = add(*last)?;
                Self::Formula(formula)
            }
        })
    }

    fn times(self, scale: u64) -> Result<Self, End> {
        match (self.register_and_offset(), u8::try_from(scale)) {
            (Some((register, 0)), Ok(scale)) => Ok(Self::Scaled(register, scale)),
            _ => Err(End::NoRule),
        }
    }

    /// Applies an operation that takes two operands.
    #[inline(never)]
    pub(super) fn combine(&self, operation: u8, right: &Self) -> Result<Self, End> {
        use Value::{Formula, Linked, Number, Scaled};

        match (operation, *self, *right) {
            (_, Number(left), Number(right)) => arithmetic(operation, left, right).map(Number),
            (PLUS, other, Number(number)) | (PLUS, Number(number), other) => other.plus(number),
            (MINUS, left, Number(number)) => left.plus(number.wrapping_neg()),
            (MUL, other, Number(scale)) | (MUL, Number(scale), other) => other.times(scale),
            (SHL, left, Number(bits @ ..8)) => left.times(1 << bits),
            (AND, Linked(address), Number(mask @ ..LOAD_ALIGNMENT)) => Ok(Number(address & mask)),
            (PLUS, Formula(sum), Scaled(register, scale))
            | (PLUS, Scaled(register, scale), Formula(sum))
                if sum == Cfa::at(sum.base, sum.offset) =>
            {
                Ok(Formula(Cfa {
                    index: Some((register, scale)),
                    ..sum
                }))
            }
            _ => Err(End::NoRule),
        }
    }
}

fn arithmetic(operation: u8, left: u64, right: u64) -> Result<u64, End> {
    let (signed_left, signed_right) = (left as i64, right as i64);
    let bits = u32::try_from(right).unwrap_or(u32::MAX);

    Ok(match operation {
        AND => left & right,
        OR => left | right,
        XOR => left ^ right,
        PLUS => left.wrapping_add(right),
        MINUS => left.wrapping_sub(right),
        MUL => left.wrapping_mul(right),
        DIV => signed_left.checked_div(signed_right).ok_or(End::BadTable)? as u64,
        MOD => left.checked_rem(right).ok_or(End::BadTable)?,
        SHL => left.checked_shl(bits).unwrap_or(0),
        SHR => left.checked_shr(bits).unwrap_or(0),
        SHRA => signed_left.wrapping_shr(bits.min(63)) as u64,
        EQ => (left == right).into(),
        NE => (left != right).into(),
        GE => (signed_left >= signed_right).into(),
        GT => (signed_left > signed_right).into(),
        LE => (signed_left <= signed_right).into(),
        LT => (signed_left < signed_right).into(),
        _ => return Err(End::BadTable),
    })
}
