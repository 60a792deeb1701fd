// SPDX-License-Identifier: GPL-2.0 OR MIT

//! SFrame: decodes the rows of a function.

use core::ops::{ControlFlow, Range};

use crate::walk::arch::{self, Register, FP, LINK, SP};
use crate::walk::long::LongRule;
use crate::walk::machine::WordSize;
use crate::walk::packed::{Kind, PackedRule};
use crate::walk::rows::Rows;
use crate::walk::rule::{Action, Cfa, Row, Rule, Saved, SIGNAL_CFA};
use crate::walk::tables::reader::{narrow, sign_extend, unless_damaged, Input, Reader};
use crate::walk::tables::sframe::header::Header;
use crate::walk::trace::{End, Method};

/// How many rows a function may have. Version 3 cannot count more.
const MAX_ROWS: u32 = u16::MAX as u32;

/// The size of a PLT entry, which not all tables give.
const STUB_SIZE: u64 = 16;

/// How many rows of equal stubs are compiled at once.
const STUB_ROWS_AT_ONCE: u32 = 32;

const INFO_REPEATS: u8 = 1 << 4;
const INFO_SIGNAL: u8 = 1 << 7;

const TYPE_DEFAULT: u8 = 0;
const TYPE_FLEXIBLE: u8 = 1;

/// The most data words of a default row: for the frame address, for the return address unless that
/// has a fixed place, and for the frame pointer.
const DEFAULT_WORDS: u8 = if LINK.is_some() { 3 } else { 2 };

const CONTROL_REGISTER: u64 = 1;
const CONTROL_LOAD: u64 = 2;

/// The byte that describes a row's data words.
#[derive(Clone, Copy)]
struct Words(u8);

impl Words {
    fn count(self) -> u8 {
        (self.0 >> 1) & 0xf
    }

    fn size(self) -> Result<u8, End> {
        width((self.0 >> 5) & 3)
    }

    fn base(self) -> Register {
        match self.0 & 1 {
            0 => FP,
            _ => SP,
        }
    }
}

/// Decodes the size of a row's start or of its words.
fn width(code: u8) -> Result<u8, End> {
    match code {
        0..=2 => Ok(1 << code),
        _ => Err(End::BadTable),
    }
}

/// What a function's entry says of its rows.
struct Attributes {
    count: u32,
    info: u8,
    kind: u8,
    repeat: u8,
}

impl Attributes {
    /// Reads on from the function's size, and leaves the reader at its first row.
    fn read(reader: &mut Reader<'_>, header: &Header) -> Result<Self, End> {
        let rows = u64::from(header.rows_start).wrapping_add(reader.u32()?.into());

        if header.version == 3 {
            reader.seek(rows);
            return Ok(Self {
                count: reader.unsigned(2)? as u32,
                info: reader.u8()?,
                kind: reader.u8()? & 0x1f,
                repeat: reader.u8()?,
            });
        }

        let attributes = Self {
            count: reader.u32()?,
            info: reader.u8()? & !INFO_SIGNAL,
            kind: TYPE_DEFAULT,
            repeat: if header.version == 2 { reader.u8()? } else { 0 },
        };
        reader.seek(rows);
        Ok(attributes)
    }
}

/// Adds the rows of the function whose `code` the reader has just read.
pub(super) fn compile(
    reader: &mut Reader<'_>,
    header: &Header,
    code: &Range<u64>,
    rows: &mut Rows,
) -> Result<(), End> {
    let attributes = Attributes::read(reader, header)?;
    let function = FunctionRows {
        header,
        first_row: reader.position(),
        start_size: width(attributes.info & 0xf)?,
        // ld has given the first stub of `.plt.sec` the rows of the PLT's head.
        like_stub: header.is_early() && code.end.wrapping_sub(code.start) == STUB_SIZE,
        attributes,
    };

    if function.attributes.count > MAX_ROWS {
        return Err(End::BadTable);
    }
    if function.attributes.count == 0 && header.version == 3 {
        let rule = function.pack(&Row::OUTERMOST, Some(&mut rows.long))?;
        rows.set_all(rule);
    } else if function.repeats() {
        function.add_stubs(reader, code, rows)?;
    } else {
        let _ = function.add(reader, code, rows)?;
    }
    Ok(())
}

/// The rows of one function, and what it takes to read them.
struct FunctionRows<'a> {
    header: &'a Header,
    attributes: Attributes,
    first_row: u64,
    start_size: u8,
    like_stub: bool,
}

impl FunctionRows<'_> {
    /// Whether the function is a run of equal stubs, each of which has all the rows.
    fn repeats(&self) -> bool {
        self.attributes.info & INFO_REPEATS != 0
    }

    /// Adds the rows of the wanted stub and of some after it.
    fn add_stubs(
        &self,
        reader: &mut Reader<'_>,
        code: &Range<u64>,
        rows: &mut Rows,
    ) -> Result<(), End> {
        let size = match self.attributes.repeat {
            0 => STUB_SIZE,
            size => size.into(),
        };
        let into_stub = rows.wanted().wrapping_sub(code.start).checked_rem(size);
        let mut start = rows.wanted().wrapping_sub(into_stub.unwrap_or(0));
        // A stub has two or three rows. One that claims very many is not read again and again.
        let stubs = STUB_ROWS_AT_ONCE
            .checked_div(self.attributes.count)
            .unwrap_or(1);

        for _ in 0..stubs.max(1) {
            let stub = start..start.saturating_add(size).min(code.end);

            if self.add(reader, &stub, rows)?.is_break() {
                return Ok(());
            }
            start = stub.end;
        }
        let _ = rows.end_at(start);
        Ok(())
    }

    /// Adds the rows once, for `code`.
    fn add(
        &self,
        reader: &mut Reader<'_>,
        code: &Range<u64>,
        rows: &mut Rows,
    ) -> Result<ControlFlow<()>, End> {
        // Where the current row has begun, and what it says.
        let (mut at, mut row, mut rule) = (code.start, Row::OUTERMOST, PackedRule::NONE);

        reader.seek(self.first_row);
        for left in (0..=self.attributes.count).rev() {
            let start = match left {
                0 => Some(u64::MAX),
                _ => unless_damaged(reader.unsigned(self.start_size))?,
            };
            let Some(start) = start else {
                break;
            };
            let next = code.start.saturating_add(start).clamp(at, code.end);

            if rule.is_kind(Kind::Long) && (at..next).contains(&rows.wanted()) {
                self.pack(&row, Some(&mut rows.long))?;
            }
            if next > at && rows.add(&(at..next), rule).is_break() {
                return Ok(ControlFlow::Break(()));
            }
            if next == code.end {
                return Ok(ControlFlow::Continue(()));
            }
            at = next;
            let Some(is_valid) = unless_damaged(self.read_row(reader, &mut row))? else {
                break;
            };
            rule = match is_valid {
                true => self
                    .pack(&row, None)?
                    .with_marks(self.marks(&row, start == 0)),
                false => PackedRule::DAMAGED,
            };
        }
        Ok(rows.add(&(at..code.end), PackedRule::DAMAGED))
    }

    /// Reads on from a row's start to the next row. Returns false if only this row is damaged.
    #[inline(never)]
    fn read_row(&self, reader: &mut Reader<'_>, row: &mut Row) -> Result<bool, End> {
        let words = Words(reader.u8()?);
        let end = reader.ahead(words.count().wrapping_mul(words.size()?).into())?;

        if end > self.header.rows_end.into() {
            return Err(End::BadTable);
        }
        let decoded = decode(reader, self.header, self.attributes.kind, words, row);

        reader.seek(end);
        Ok(unless_damaged(decoded)?.is_some())
    }

    /// Packs `row`. If that takes a long rule, it is kept only if `long` is given.
    #[inline(never)]
    fn pack(&self, row: &Row, long: Option<&mut LongRule>) -> Result<PackedRule, End> {
        let mut rule = Rule::new(Method::SFrame, row, WordSize::Eight);

        match self.attributes.info & INFO_SIGNAL {
            0 => {}
            _ if *row == Row::OUTERMOST || row.cfa == SIGNAL_CFA => {
                rule = Rule::without_row(Method::SFrame, Action::Signal);
            }
            _ => rule.action = Action::Interrupted,
        }
        match long {
            Some(long) => long.pack(&rule, WordSize::Eight),
            None => Ok(PackedRule::new(&rule, WordSize::Eight)
                .unwrap_or(PackedRule::LONG.with_method(Method::SFrame))),
        }
    }

    /// Whether `row` is of a kind that its producer gets wrong.
    fn marks(&self, row: &Row, is_first: bool) -> u64 {
        // The assembler has ignored directives that take the return address off the stack.
        let frameless = self.header.version < 3 && row.cfa.base == SP && row.cfa.offset <= 8;

        if self.repeats() && is_first && row.cfa != Row::function_entry(WordSize::Eight).cfa {
            // Every stub is entered by a call, but ld describes `.plt.got` like the PLT's head.
            PackedRule::WRONG
        } else if self.repeats() || frameless || self.like_stub {
            // ld has also misplaced the push in the stubs that it makes for IBT.
            PackedRule::DOUBTFUL
        } else {
            0
        }
    }
}

/// Sets all of `row` but the callee-saved registers, of which SFrame says nothing.
fn decode(
    reader: &mut Reader<'_>,
    header: &Header,
    kind: u8,
    words: Words,
    row: &mut Row,
) -> Result<(), End> {
    let size = words.size()?;
    let fixed = Saved::AtCfa(header.return_address.into());

    (row.return_address, row.fp) = (LINK.map_or(fixed, Saved::InRegister), Saved::Same);
    match (kind, words.count()) {
        (TYPE_DEFAULT | TYPE_FLEXIBLE, 0) => *row = Row::OUTERMOST,
        (TYPE_DEFAULT, count @ 1..=DEFAULT_WORDS) => {
            row.cfa = Cfa::at(words.base(), narrow(reader.signed(size)?)?);
            if LINK.is_some() && count > 1 {
                row.return_address = Saved::AtCfa(narrow(reader.signed(size)?)?);
            }
            if count == DEFAULT_WORDS {
                row.fp = Saved::AtCfa(narrow(reader.signed(size)?)?);
            }
        }
        (TYPE_FLEXIBLE, count @ 2..=6) => {
            let cfa = Pair::read(reader, size)?;

            row.cfa = Cfa {
                then_load: cfa.load.then_some(0),
                ..Cfa::at(cfa.base.ok_or(End::BadTable)?, cfa.offset)
            };
            // An odd count means that one word of padding stands for the return address.
            match count {
                3 | 5 => reader.skip(size.into())?,
                4 | 6 => row.return_address = Pair::read(reader, size)?.saved()?,
                _ => {}
            }
            if count >= 5 {
                row.fp = Pair::read(reader, size)?.saved()?;
            }
        }
        _ => return Err(End::BadTable),
    }

    match row.return_address {
        Saved::AtCfa(0) => Err(End::BadTable),
        _ => Ok(()),
    }
}

/// A control word and an offset, of which flexible rows consist.
struct Pair {
    /// What the offset is from, if not from the frame address.
    base: Option<Register>,
    load: bool,
    offset: i32,
}

impl Pair {
    fn read(reader: &mut Reader<'_>, size: u8) -> Result<Self, End> {
        let (control, offset) = (reader.unsigned(size)?, reader.unsigned(size)?);

        Ok(Self {
            base: match control & CONTROL_REGISTER {
                0 => None,
                _ => Some(arch::tracked(control >> 3, WordSize::Eight).ok_or(End::BadTable)?),
            },
            load: control & CONTROL_LOAD != 0,
            offset: narrow(sign_extend(offset, u32::from(size).wrapping_mul(8)))?,
        })
    }

    fn saved(self) -> Result<Saved, End> {
        match (self.base, self.load, self.offset) {
            (None, true, offset) => Ok(Saved::AtCfa(offset)),
            (Some(base), true, offset) => Ok(Saved::AtRegister(base, offset)),
            (Some(base), false, 0) => Ok(Saved::InRegister(base)),
            _ => Err(End::BadTable),
        }
    }
}
