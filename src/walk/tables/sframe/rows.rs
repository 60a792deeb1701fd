// SPDX-License-Identifier: GPL-2.0 OR MIT

//! SFrame: finds and decodes one row of a function.

use core::ops::Range;

use crate::walk::arch::{self, Register, CALLEE_SAVED, FP, IP, SP};
use crate::walk::code;
use crate::walk::machine::{Address, Memory, Registers, WordSize};
use crate::walk::rule::{Action, Cfa, Row, Rule, Saved, SIGNAL_CFA};
use crate::walk::tables::reader::{narrow, sign_extend, Reader};
use crate::walk::tables::sframe::Header;
use crate::walk::tables::Caller;
use crate::walk::trace::{End, Method};

/// How many rows a function may have. Version 3 cannot count more.
const MAX_ROWS: u32 = u16::MAX as u32;

/// The size of a PLT entry, which not all tables give.
const STUB_SIZE: u64 = 16;

const INFO_REPEATS: u8 = 1 << 4;
const INFO_SIGNAL: u8 = 1 << 7;

const TYPE_DEFAULT: u8 = 0;
const TYPE_FLEXIBLE: u8 = 1;

const CONTROL_REGISTER: u64 = 1;
const CONTROL_LOAD: u64 = 2;

const OUTERMOST: Row = Row {
    cfa: Cfa::at(SP, 0),
    return_address: Saved::Unknown,
    fp: Saved::Unknown,
    callee_saved: [Saved::Unknown; CALLEE_SAVED.len()],
};

/// Whether a row is of a kind that its producer gets wrong.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::walk::tables) enum Trust {
    Sound,
    /// It holds unless `.eh_frame` says otherwise.
    Doubtful,
    Wrong,
}

/// What SFrame says of an address.
pub(in crate::walk::tables) struct Found {
    row: Row,
    signal: bool,
    pub(in crate::walk::tables) trust: Trust,
}

impl Found {
    fn is_trampoline(&self) -> bool {
        self.signal && (self.row == OUTERMOST || self.row.cfa == SIGNAL_CFA)
    }

    pub(in crate::walk::tables) fn rule(&self) -> Rule {
        match self.signal {
            false => Rule::new(Method::SFrame, &self.row, WordSize::Eight),
            true if self.is_trampoline() => Rule::without_row(Method::SFrame, Action::Signal),
            true => Rule::without_row(Method::SFrame, Action::Evaluate),
        }
    }

    #[inline(never)]
    pub(in crate::walk::tables) fn evaluate(
        &self,
        registers: &Registers,
        memory: &mut impl Memory,
    ) -> Result<Caller, End> {
        let value = |register| registers.get(register).ok_or(End::NoRule);

        if self.is_trampoline() {
            return Ok(Caller {
                registers: code::signal_registers(Address(value(SP)?), memory)?,
                signal: true,
            });
        }
        if self.row == OUTERMOST {
            return Ok(Caller::NONE);
        }

        let mut load =
            |at: u64, offset: i32| memory.read(Address(at).offset(offset.into()), WordSize::Eight);
        let Cfa { base, offset, .. } = self.row.cfa;
        let cfa = match self.row.cfa.then_load {
            None => value(base)?.wrapping_add_signed(offset.into()),
            Some(_) => load(value(base)?, offset)?,
        };
        let mut caller = Caller {
            signal: self.signal,
            ..Caller::NONE
        };

        for (register, saved) in [(IP, self.row.return_address), (FP, self.row.fp)] {
            let found = match saved {
                Saved::Same => registers.get(register),
                Saved::Unknown => None,
                Saved::AtCfa(offset) => Some(load(cfa, offset)?),
                Saved::AtRegister(base, offset) => Some(load(value(base)?, offset)?),
                Saved::InRegister(other) => Some(value(other)?),
            };
            caller.registers.set(register, found);
        }
        caller.registers.set(SP, Some(cfa));
        Ok(caller)
    }
}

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
                count: reader.u16()?.into(),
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

/// The row for `address`, in the function whose `code` the reader has just read.
pub(super) fn find(
    reader: &mut Reader<'_>,
    header: &Header,
    code: &Range<u64>,
    address: u64,
) -> Result<Option<Found>, End> {
    let mut distance = address.wrapping_sub(code.start);
    let function = Attributes::read(reader, header)?;
    let start_size = width(function.info & 0xf)?;
    let repeats = function.info & INFO_REPEATS != 0;
    let signal = function.info & INFO_SIGNAL != 0;

    if function.count > MAX_ROWS {
        return Err(End::BadTable);
    }
    if function.count == 0 && header.version == 3 {
        return Ok(Some(Found {
            row: OUTERMOST,
            signal,
            trust: Trust::Sound,
        }));
    }
    if repeats {
        distance = distance
            .checked_rem(function.repeat.into())
            .unwrap_or(distance % STUB_SIZE);
    }

    let mut best = None;
    for _ in 0..function.count {
        let start = reader.unsigned(start_size)?;
        if start > distance {
            break;
        }
        let words = Words(reader.u8()?);

        best = Some((start, words, reader.position()));
        reader.skip(words.count().wrapping_mul(words.size()?).into())?;
    }
    if reader.position() > header.rows_end.into() {
        return Err(End::BadTable);
    }
    let Some((start, words, position)) = best else {
        return Ok(None);
    };

    reader.seek(position);
    let row = decode(reader, header, function.kind, words)?;
    // The assembler has ignored directives that take the return address off the stack.
    let frameless = header.version < 3 && row.cfa.base == SP && row.cfa.offset <= 8;
    // ld has given the first stub of `.plt.sec` the rows of the PLT's head.
    let like_stub = header.is_early() && code.end.wrapping_sub(code.start) == STUB_SIZE;

    let trust = if repeats && start == 0 && row.cfa != Row::function_entry(WordSize::Eight).cfa {
        // Every stub is entered by a call, but ld describes `.plt.got` like the PLT's head.
        Trust::Wrong
    } else if repeats || frameless || like_stub {
        // ld has also misplaced the push in the stubs that it makes for IBT.
        Trust::Doubtful
    } else {
        Trust::Sound
    };

    Ok(Some(Found { row, signal, trust }))
}

fn decode(reader: &mut Reader<'_>, header: &Header, kind: u8, words: Words) -> Result<Row, End> {
    let size = words.size()?;
    let mut row = Row {
        return_address: Saved::AtCfa(header.return_address.into()),
        fp: Saved::Same,
        ..OUTERMOST
    };

    match (kind, words.count()) {
        (TYPE_DEFAULT | TYPE_FLEXIBLE, 0) => return Ok(OUTERMOST),
        (TYPE_DEFAULT, count @ 1..=2) => {
            row.cfa = Cfa::at(words.base(), narrow(reader.signed(size)?)?);
            if count == 2 {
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
        _ => Ok(row),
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
                _ => Some(arch::tracked(control >> 3).ok_or(End::BadTable)?),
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
