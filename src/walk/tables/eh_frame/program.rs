// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Runs any call-frame instructions, as far as one row. `common/` is faster for the usual ones.

use core::ops::Range;

use crate::walk::arch::{self, Register, IP, LINK, REGISTER_COUNT, SP};
use crate::walk::machine::WordSize;
use crate::walk::nospec;
use crate::walk::tables::eh_frame::entry::{Cie, Fde};
use crate::walk::tables::eh_frame::opcodes::*;
use crate::walk::tables::reader::{narrow, Input, Reader};
use crate::walk::trace::End;

/// How deeply `DW_CFA_remember_state` may nest. Compilers need one level.
pub(super) const MAX_REMEMBERED: usize = 8;

/// An expression, as the position of its length in the section, or in a kept row.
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

/// One row.
#[derive(Clone, Copy)]
pub(super) struct State {
    /// The frame address is this register plus `offset`, unless there is an `expression`.
    pub(super) base: Option<Register>,
    pub(super) offset: i32,
    pub(super) expression: Option<Expression>,
    pub(super) columns: [Column; REGISTER_COUNT],
}

impl State {
    const EMPTY: Self = Self {
        base: None,
        offset: 0,
        expression: None,
        columns: [Column::Same; REGISTER_COUNT],
    };

    fn set_base(&mut self, base: Option<Register>) {
        self.base = base;
        self.expression = None;
    }

    /// Changes a column, if a walk tracks its register.
    fn set(&mut self, register: Option<Register>, column: Column) {
        if let Some(place) = register.and_then(|it| self.columns.get_mut(usize::from(it.0))) {
            *place = column;
        }
    }
}

/// The machine that call-frame instructions are written for.
pub(super) struct Machine {
    pub(super) row: State,
    /// The code that `row` covers, or that damage spoils, if the function goes on that far.
    pub(super) code: Range<u64>,
    /// The row that the CIE leaves.
    initial: State,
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
        self.row = State::EMPTY;
        self.initial = State::EMPTY;
        self.depth = 0;
        self.run(reader, cie, &cie.instructions, 0, u64::MAX)?;
        self.initial = self.row;
        Ok(())
    }

    /// Whether the row is that of an ordinary function's first instruction, and none is remembered.
    #[inline(never)]
    pub(super) fn is_at_entry(&self, cie: &Cie) -> bool {
        let pushed = if LINK.is_some() {
            0
        } else {
            cie.dialect.word as i32
        };
        let usual = |number| match Register(number) {
            IP if LINK.is_none() => Column::AtCfa(pushed.wrapping_neg()),
            _ => Column::Same,
        };
        let row = &self.row;

        (row.base, row.offset, row.expression, self.depth) == (Some(SP), pushed, None, 0)
            && (cie.return_column, cie.signal) == (LINK.unwrap_or(IP), false)
            && (row.columns.iter().zip(0..)).all(|(&column, number)| column == usual(number))
    }

    /// Makes the row of `fde` that covers `address`.
    #[inline(always)]
    pub(super) fn run_to(
        &mut self,
        reader: &mut Reader<'_>,
        cie: &Cie,
        fde: &Fde,
        address: u64,
    ) -> Result<(), End> {
        self.start(reader, cie)?;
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
                    location = cie.layout.addresses.pointer(reader)?;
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
    fn change(&mut self, reader: &mut Reader<'_>, cie: &Cie, operation: u8) -> Result<(), End> {
        let (factor, word) = (cie.data_factor, cie.dialect.word);
        let register = |number| arch::tracked(number, word);
        let scaled = |value: i64| narrow::<i32, _>(value.wrapping_mul(factor));
        let low = register((operation & 0x3f).into());

        match operation {
            OFFSET..RESTORE => {
                let offset = scaled(reader.uleb128()? as i64)?;
                self.row.set(low, Column::AtCfa(offset));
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
                *nospec::get_mut(&mut self.remembered, self.depth).ok_or(End::BadTable)? = self.row;
                self.depth = self.depth.wrapping_add(1);
            }
            RESTORE_STATE => {
                self.depth = self.depth.wrapping_sub(1);
                self.row = *nospec::get(&self.remembered, self.depth).ok_or(End::BadTable)?;
            }
            RESTORE_EXTENDED => self.restore(register(reader.uleb128()?)),
            GNU_ARGS_SIZE => drop(reader.uleb128()?),
            _ => {
                let of = register(reader.uleb128()?);
                self.row.set(of, column(reader, factor, word, operation)?);
            }
        }
        Ok(())
    }

    fn restore(&mut self, register: Option<Register>) {
        if let Some(&column) = register.and_then(|it| self.initial.columns.get(usize::from(it.0))) {
            self.row.set(register, column);
        }
    }
}

/// Reads the rest of an instruction whose first operand names a column.
#[inline(always)]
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
