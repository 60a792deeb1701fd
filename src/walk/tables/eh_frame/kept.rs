// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A DWARF row that no one rule stands for, kept in a [`LongRule`] with its expressions.
//!
//! After the rule's own word come what turns a file offset into an address, the flags, the frame
//! address, two words for each register, and then the expressions.

use crate::walk::arch::{Register, REGISTER_COUNT};
use crate::walk::long::LongRule;
use crate::walk::machine::WordSize;
use crate::walk::rule::{Action, Rule};
use crate::walk::source::Bytes;
use crate::walk::tables::eh_frame::entry::Dialect;
use crate::walk::tables::eh_frame::expression::{Operands, MAX_LEN};
use crate::walk::tables::eh_frame::program::{Column, Expression, State};
use crate::walk::tables::eh_frame::row::Current;
use crate::walk::tables::reader::{narrow, Reader, Region};
use crate::walk::trace::{End, Method};

const SIGNAL: u8 = 1 << 0;
const HAS_BASE: u8 = 1 << 1;
const HAS_EXPRESSION: u8 = 1 << 2;
const FOUR_BYTES: u8 = 1 << 3;

/// The size of all that comes before the expressions.
const HEAD_LEN: u32 = 4 * (6 + 2 * REGISTER_COUNT as u32);

/// The row's expressions, in the order in which they are kept.
fn expressions(state: &State) -> impl Iterator<Item = Expression> + '_ {
    let of_columns = (0..REGISTER_COUNT as u8).filter_map(|n| match state.column(Register(n)) {
        Column::At(code) | Column::Is(code) => Some(code),
        _ => None,
    });

    state.expression.into_iter().chain(of_columns)
}

/// How many bytes of `code` are kept, with its length. Of one that is too long to run, just that.
fn kept_len(reader: &mut Reader<'_>, code: Expression) -> Result<u32, End> {
    reader.seek(code.0.into());
    let len = Some(reader.uleb128()?).filter(|&len| len <= MAX_LEN);
    let end = reader.ahead(len.unwrap_or(0))?;

    narrow(end.wrapping_sub(code.0.into()))
}

/// Keeps `row` in `long`. Adding `to_address` to an offset in the file gives its address.
#[inline(never)]
pub(super) fn keep(
    row: &mut Current<'_, '_>,
    to_address: u64,
    long: &mut LongRule,
) -> Result<(), End> {
    let (state, reader) = (row.state, &mut *row.reader);
    let mut next = HEAD_LEN;
    let mut place = |code| {
        let here = next;
        next = next.wrapping_add(kept_len(reader, code)?.next_multiple_of(4));
        Ok(here)
    };
    let flag = |is_set: bool, flag: u8| if is_set { flag } else { 0 };
    let flags = flag(row.signal, SIGNAL)
        | flag(state.base.is_some(), HAS_BASE)
        | flag(state.expression.is_some(), HAS_EXPRESSION)
        | flag(row.dialect.word == WordSize::Four, FOUR_BYTES);

    long.set(&Rule::without_row(row.dialect.method, Action::Evaluate))?;
    long.push(to_address as u32)?;
    long.push((to_address >> 32) as u32)?;
    long.push(u32::from_le_bytes([
        flags,
        state.base.map_or(0, |it| it.0),
        row.return_column.0,
        0,
    ]))?;
    long.push(state.offset as u32)?;
    long.push(state.expression.map_or(Ok(0), &mut place)?)?;

    for number in 0..REGISTER_COUNT as u8 {
        let (kind, operand) = match state.column(Register(number)) {
            Column::Same => (0, 0),
            Column::AtCfa(offset) => (1, offset as u32),
            Column::IsCfa(offset) => (2, offset as u32),
            Column::In(other) => (3, other.0.into()),
            Column::At(code) => (4, place(code)?),
            Column::Is(code) => (5, place(code)?),
            Column::Undefined => (6, 0),
        };
        long.push(kind)?;
        long.push(operand)?;
    }

    for code in expressions(state) {
        let len = kept_len(reader, code)?;

        reader.seek(code.0.into());
        for done in (0..len).step_by(4) {
            let mut word = [0; 4];
            for byte in word.iter_mut().take(len.wrapping_sub(done) as usize) {
                *byte = reader.u8()?;
            }
            long.push(u32::from_le_bytes(word))?;
        }
    }
    Ok(())
}

/// Hands the row that `long` keeps to `use_row`, with what turns an offset into an address.
#[inline(never)]
pub(super) fn with_row<T>(
    long: &LongRule,
    state: &mut State,
    stack: &mut Operands,
    use_row: impl FnOnce(&mut Current<'_, '_>, u64) -> Result<T, End>,
) -> Result<T, End> {
    let source = &mut Bytes(long.bytes());
    let region = Region::whole(source);
    let reader = &mut Reader::new(source, region);

    let [_, method, _, _] = reader.bytes()?;
    let to_address = reader.u64()?;
    let [flags, base, return_column, _] = reader.bytes()?;
    state.base = Some(Register::clamped(base.into())).filter(|_| flags & HAS_BASE != 0);
    state.offset = reader.u32()? as i32;
    state.expression = Some(Expression(reader.u32()?)).filter(|_| flags & HAS_EXPRESSION != 0);

    for number in 0..REGISTER_COUNT as u64 {
        let column = match (reader.u32()?, reader.u32()?) {
            (0, _) => Column::Same,
            (1, offset) => Column::AtCfa(offset as i32),
            (2, offset) => Column::IsCfa(offset as i32),
            (3, other) => Column::In(Register::clamped(other.into())),
            (4, code) => Column::At(Expression(code)),
            (5, code) => Column::Is(Expression(code)),
            _ => Column::Undefined,
        };
        state.set(number, column);
    }

    let mut row = Current {
        state,
        return_column: Register::clamped(return_column.into()),
        signal: flags & SIGNAL != 0,
        dialect: Dialect {
            method: Method::from_number(method),
            word: match flags & FOUR_BYTES {
                0 => WordSize::Eight,
                _ => WordSize::Four,
            },
        },
        reader,
        stack,
    };
    use_row(&mut row, to_address)
}
