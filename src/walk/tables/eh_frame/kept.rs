// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A DWARF row with its expressions, copied to a [`LongRule`] so that running it needs no file.
//!
//! After the rule's own word come what turns a file offset into an address, the flags, the frame
//! address, two words for each register, and then the expressions.

use crate::walk::arch::{Register, REGISTER_COUNT};
use crate::walk::long::LongRule;
use crate::walk::machine::WordSize;
use crate::walk::nospec;
use crate::walk::rule::{Action, Rule};
use crate::walk::tables::eh_frame::entry::{Cie, Dialect};
use crate::walk::tables::eh_frame::expression::MAX_LEN;
use crate::walk::tables::eh_frame::program::{Column, Expression, State};
use crate::walk::tables::reader::{Input, Reader};
use crate::walk::trace::{End, Method};

/// The index of the first column's first word.
const COLUMNS: usize = 6;

/// Appends `code` with its length, and returns where. Of one that is too long to run, only the length.
#[inline(always)]
fn copy_expression(
    reader: &mut Reader<'_>,
    code: Expression,
    long: &mut LongRule,
) -> Result<u32, End> {
    reader.seek(code.0.into());
    let len = Some(reader.uleb128()?).filter(|&len| len <= MAX_LEN);
    let (end, place) = (reader.ahead(len.unwrap_or(0))?, long.bytes().len() as u32);

    reader.seek(code.0.into());
    for at in (code.0.into()..end).step_by(4) {
        let mut word = [0; 4];

        for byte in word.iter_mut().take(end.wrapping_sub(at) as usize) {
            *byte = reader.u8()?;
        }
        long.push(u32::from_le_bytes(word))?;
    }
    Ok(place)
}

/// Copies `row` to `long`. Adding `to_address` to an offset in the file gives its address.
#[inline(never)]
pub(super) fn keep(
    reader: &mut Reader<'_>,
    (cie, row): (&Cie, &State),
    to_address: u64,
    long: &mut LongRule,
) -> Result<(), End> {
    let base = row.base.map_or(u8::MAX, |it| it.0);
    let flags = [
        cie.signal.into(),
        cie.dialect.word as u8,
        cie.return_column.0,
        base,
    ];
    let head = [
        to_address as u32,
        (to_address >> 32) as u32,
        u32::from_le_bytes(flags),
        row.offset as u32,
        0,
    ];

    long.set(&Rule::without_row(cie.dialect.method, Action::Evaluate))?;
    head.into_iter().try_for_each(|word| long.push(word))?;
    (0..2 * REGISTER_COUNT).try_for_each(|_| long.push(0))?;
    if let Some(code) = row.expression {
        let place = copy_expression(reader, code, long)?;
        long.replace(COLUMNS - 1, place);
    }
    for (&column, index) in row.columns.iter().zip((COLUMNS..).step_by(2)) {
        let (kind, operand) = match column {
            Column::Same => continue,
            Column::AtCfa(offset) => (1, offset as u32),
            Column::IsCfa(offset) => (2, offset as u32),
            Column::In(other) => (3, other.0.into()),
            Column::At(code) | Column::Is(code) => {
                let kind = if matches!(column, Column::At(_)) {
                    4
                } else {
                    5
                };

                (kind, copy_expression(reader, code, long)?)
            }
            Column::Undefined => (6, 0),
        };
        long.replace(index, kind);
        long.replace(index.wrapping_add(1), operand);
    }
    Ok(())
}

/// A row that [`keep`] has written.
pub(super) struct Kept<'a> {
    bytes: &'a [u8],
    pub(super) dialect: Dialect,
    pub(super) to_address: u64,
    pub(super) signal: bool,
    pub(super) return_column: Register,
    /// These three are as in [`State`].
    pub(super) base: Option<Register>,
    pub(super) offset: i32,
    pub(super) expression: Option<Expression>,
}

impl<'a> Kept<'a> {
    pub(super) fn read(long: &'a LongRule) -> Result<Self, End> {
        let mut head = long.bytes();
        let ([_, method, _, _], to_address) = (head.bytes()?, head.unsigned(8)?);
        let [signal, word, return_column, base] = head.bytes()?;

        Ok(Self {
            bytes: long.bytes(),
            dialect: Dialect {
                method: Method::from_number(method),
                word: if word == 4 {
                    WordSize::Four
                } else {
                    WordSize::Eight
                },
            },
            to_address,
            signal: signal != 0,
            return_column: Register::clamped(return_column.into()),
            base: (base != u8::MAX).then(|| Register::clamped(base.into())),
            offset: head.u32()? as i32,
            expression: Some(Expression(head.u32()?)).filter(|it| it.0 != 0),
        })
    }

    pub(super) fn column(&self, register: Register) -> Column {
        let at = (usize::from(register.0) << 3).wrapping_add(4 * COLUMNS);
        let both = nospec::chunk(self.bytes, at).map_or(u64::MAX, |it| u64::from_le_bytes(*it));

        match (both as u32, (both >> 32) as u32) {
            (0, _) => Column::Same,
            (1, offset) => Column::AtCfa(offset as i32),
            (2, offset) => Column::IsCfa(offset as i32),
            (3, other) => Column::In(Register::clamped(other.into())),
            (4, code) => Column::At(Expression(code)),
            (5, code) => Column::Is(Expression(code)),
            _ => Column::Undefined,
        }
    }

    /// The bytes from an expression's length on.
    pub(super) fn code(&self, expression: Expression) -> &'a [u8] {
        nospec::tail(self.bytes, expression.0 as usize)
    }
}
