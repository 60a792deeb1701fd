// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Runs any call-frame instructions, as far as one row. `common/` is faster for the usual ones.

use core::ops::Range;

use crate::walk::arch::{self, Register, RegisterSet, LINK, REGISTER_COUNT};
use crate::walk::machine::WordSize;
use crate::walk::nospec;
use crate::walk::tables::eh_frame::entry::{Cie, Fde};
use crate::walk::tables::eh_frame::opcodes::*;
use crate::walk::tables::reader::{narrow, Reader};
use crate::walk::trace::End;

/// How deeply `DW_CFA_remember_state` may nest. Compilers need one level.
pub(super) const MAX_REMEMBERED: usize = 8;

/// An expression, as the position of its length in the section.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Expression(pub(super) u32);

impl Expression {
    fn skip(reader: &mut Reader<'_>) -> Result<Self, End> {
        let position = narrow(reader.position())?;
        let len = reader.uleb128()?;

        reader.skip(len)?;
        Ok(Self(position))
    }
}

/// Where the caller's value of a register is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Column {
    Same,
    Undefined,
    AtCfa(i32),
    IsCfa(i32),
    In(Register),
    At(Expression),
    Is(Expression),
}

/// One row. Most mention few registers, and only those columns are cleared or copied.
pub(super) struct State {
    /// The frame address is this register plus `offset`, unless there is an `expression`.
    pub(super) base: Option<Register>,
    pub(super) offset: i32,
    pub(super) expression: Option<Expression>,
    /// A bit for each column that counts. The others are [`Column::Same`].
    mentioned: RegisterSet,
    columns: [Column; REGISTER_COUNT],
}

impl State {
    pub(super) const EMPTY: Self = Self {
        base: None,
        offset: 0,
        expression: None,
        mentioned: 0,
        columns: [Column::Same; REGISTER_COUNT],
    };

    /// `register` is one that a walk tracks.
    #[inline]
    fn mentions(&self, register: Register) -> bool {
        self.mentioned & (1 << register.0) != 0
    }

    #[inline]
    pub(super) fn column(&self, register: Register) -> Column {
        match self.columns.get(usize::from(register.0)) {
            Some(column) if self.mentions(register) => *column,
            Some(_) => Column::Same,
            None => Column::Undefined,
        }
    }

    /// Sets the column of the register that a walk has this number for.
    pub(super) fn set(&mut self, number: u64, column: Column) {
        if let Some(place) = self.columns.get_mut(number as usize) {
            *place = column;
            self.mentioned |= 1 << number;
        }
    }

    /// Takes over the frame address of `other`, and the columns that it mentions.
    #[inline]
    fn update_from(&mut self, other: &Self) {
        let mut left = other.mentioned;

        (self.base, self.offset, self.expression) = (other.base, other.offset, other.expression);
        while let Some(&column) = other.columns.get(left.trailing_zeros() as usize) {
            self.set(left.trailing_zeros().into(), column);
            left &= left.wrapping_sub(1);
        }
    }

    /// Takes over the frame address of `other`, and mentions no column.
    fn start_from(&mut self, other: &Self) {
        (self.base, self.offset, self.expression) = (other.base, other.offset, other.expression);
        self.mentioned = 0;
    }

    fn set_base(&mut self, base: Option<Register>) {
        self.base = base;
        self.expression = None;
    }
}

/// The machine that call-frame instructions are written for.
pub(super) struct Machine {
    pub(super) row: State,
    /// The code that `row` covers, or that damage spoils, if the function goes on that far.
    pub(super) code: Range<u64>,
    /// The row that the CIE leaves.
    initial: State,
    /// Each mentions only the columns that have been changed since, which in most epilogues is none.
    remembered: [State; MAX_REMEMBERED],
    depth: usize,
}

impl Machine {
    pub(super) const fn new() -> Self {
        Self {
            row: State::EMPTY,
            code: 0..0,
            initial: State::EMPTY,
            remembered: [State::EMPTY; MAX_REMEMBERED],
            depth: 0,
        }
    }

    /// Makes the row that the functions of `cie` start with.
    pub(super) fn start(&mut self, reader: &mut Reader<'_>, cie: &Cie) -> Result<(), End> {
        self.row.start_from(&State::EMPTY);
        self.initial.start_from(&State::EMPTY);
        self.depth = 0;
        self.run(reader, cie, &cie.instructions, 0, u64::MAX)?;
        self.initial.update_from(&self.row);
        Ok(())
    }

    /// Whether the row uses no expression, and no earlier row is remembered.
    pub(super) fn is_plain(&self) -> bool {
        let has_expression = |number| {
            matches!(
                self.row.column(Register(number)),
                Column::At(_) | Column::Is(_)
            )
        };

        self.depth == 0
            && self.row.expression.is_none()
            && !(0..REGISTER_COUNT as u8).any(has_expression)
    }

    /// Goes on to the row that covers `address`.
    pub(super) fn advance(
        &mut self,
        reader: &mut Reader<'_>,
        cie: &Cie,
        fde: &Fde,
        address: u64,
    ) -> Result<(), End> {
        self.run(reader, cie, &fde.instructions, fde.code.start, address)
    }

    #[inline(never)]
    fn run(
        &mut self,
        reader: &mut Reader<'_>,
        cie: &Cie,
        instructions: &Range<u64>,
        mut location: u64,
        address: u64,
    ) -> Result<(), End> {
        reader.seek(instructions.start);
        self.code = location..u64::MAX;

        while reader.position() < instructions.end {
            let step = match reader.u8()? {
                operation @ ADVANCE_LOC..OFFSET => (operation & 0x3f).into(),
                ADVANCE_LOC1 => reader.unsigned(1)?,
                ADVANCE_LOC2 => reader.unsigned(2)?,
                ADVANCE_LOC4 => reader.unsigned(4)?,
                SET_LOC => {
                    location = cie.addresses.pointer(reader)?;
                    0
                }
                operation => {
                    self.change(reader, cie, operation)?;
                    continue;
                }
            };

            location = location.saturating_add(step.saturating_mul(cie.code_factor));
            if location > address {
                self.code.end = location;
                break;
            }
            self.code.start = self.code.start.max(location);
        }

        match reader.position() <= instructions.end {
            true => Ok(()),
            false => Err(End::BadTable),
        }
    }

    /// Runs an instruction that changes the row.
    #[inline(always)]
    fn change(&mut self, reader: &mut Reader<'_>, cie: &Cie, operation: u8) -> Result<(), End> {
        let (factor, word) = (cie.data_factor, cie.dialect.word);
        let register = |number| arch::tracked(number, word);
        let scaled = |value: i64| narrow::<i32, _>(value.wrapping_mul(factor));
        let low = register((operation & 0x3f).into());

        match operation {
            OFFSET..RESTORE => {
                let offset = scaled(reader.uleb128()? as i64)?;
                self.set(low, Column::AtCfa(offset));
            }
            RESTORE.. => self.restore(low),
            NOP => {}
            // Every return address is stripped, signed or not.
            AARCH64_NEGATE_RA_STATE | AARCH64_NEGATE_RA_STATE_WITH_PC if LINK.is_some() => {}
            DEF_CFA_OFFSET => self.row.offset = narrow(reader.uleb128()? as i64)?,
            DEF_CFA_OFFSET_SF => self.row.offset = scaled(reader.sleb128()?)?,
            DEF_CFA_REGISTER => self.row.set_base(register(reader.uleb128()?)),
            DEF_CFA => {
                self.row.set_base(register(reader.uleb128()?));
                self.row.offset = narrow(reader.uleb128()? as i64)?;
            }
            DEF_CFA_SF => {
                self.row.set_base(register(reader.uleb128()?));
                self.row.offset = scaled(reader.sleb128()?)?;
            }
            DEF_CFA_EXPRESSION => self.row.expression = Some(Expression::skip(reader)?),
            REMEMBER_STATE => {
                let place =
                    nospec::get_mut(&mut self.remembered, self.depth).ok_or(End::BadTable)?;
                place.start_from(&self.row);
                self.depth = self.depth.wrapping_add(1);
            }
            RESTORE_STATE => {
                self.depth = self.depth.wrapping_sub(1);
                let earlier = nospec::get(&self.remembered, self.depth).ok_or(End::BadTable)?;
                self.row.update_from(earlier);
            }
            RESTORE_EXTENDED => self.restore(register(reader.uleb128()?)),
            GNU_ARGS_SIZE => drop(reader.uleb128()?),
            _ => {
                let of = register(reader.uleb128()?);
                self.set(of, column(reader, factor, word, operation)?);
            }
        }
        Ok(())
    }

    /// Changes a column of the row, if a walk tracks its register.
    #[inline]
    fn set(&mut self, register: Option<Register>, column: Column) {
        let Some(register) = register else {
            return;
        };
        let earlier = self.remembered.get_mut(self.depth.wrapping_sub(1));

        if let Some(earlier) = earlier.filter(|it| !it.mentions(register)) {
            earlier.set(register.0.into(), self.row.column(register));
        }
        self.row.set(register.0.into(), column);
    }

    fn restore(&mut self, register: Option<Register>) {
        if let Some(column) = register.map(|it| self.initial.column(it)) {
            self.set(register, column);
        }
    }
}

/// Reads the rest of an instruction whose first operand names a column.
fn column(
    reader: &mut Reader<'_>,
    factor: i64,
    word: WordSize,
    operation: u8,
) -> Result<Column, End> {
    let scaled = |value: i64| narrow(value.wrapping_mul(factor));

    Ok(match operation {
        UNDEFINED => Column::Undefined,
        SAME_VALUE => Column::Same,
        REGISTER => arch::tracked(reader.uleb128()?, word).map_or(Column::Undefined, Column::In),
        OFFSET_EXTENDED => Column::AtCfa(scaled(reader.uleb128()? as i64)?),
        OFFSET_EXTENDED_SF => Column::AtCfa(scaled(reader.sleb128()?)?),
        GNU_NEGATIVE_OFFSET_EXTENDED => {
            Column::AtCfa(scaled(reader.uleb128()?.wrapping_neg() as i64)?)
        }
        VAL_OFFSET => Column::IsCfa(scaled(reader.uleb128()? as i64)?),
        VAL_OFFSET_SF => Column::IsCfa(scaled(reader.sleb128()?)?),
        EXPRESSION => Column::At(Expression::skip(reader)?),
        VAL_EXPRESSION => Column::Is(Expression::skip(reader)?),
        _ => return Err(End::BadTable),
    })
}
