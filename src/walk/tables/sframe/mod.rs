// SPDX-License-Identifier: GPL-2.0 OR MIT

//! SFrame, versions 1 to 3: finds a function's entry.
//!
//! GNU ld merges its inputs' tables into one and sorts it. lld and mold put them side by side as
//! the assembler wrote them, and such a section needs an index.

mod rows;

use core::ops::Range;

use crate::walk::arch::SFRAME_ABI;
use crate::walk::source::Source;
use crate::walk::tables::index::Index;
use crate::walk::tables::reader::{narrow, Array, Reader, Region};
use crate::walk::tables::{unless_damaged, Function, Place};
use crate::walk::trace::End;

pub(super) use rows::{Found, Trust};

const MAGIC: u16 = 0xdee2;
const F_SORTED: u8 = 1;
const F_START_FROM_FIELD: u8 = 4;

/// How much padding may follow a table in a section of several.
const MAX_PADDING: usize = 16;

/// The header of one table. Positions are in the section.
#[derive(Clone, Copy, Debug)]
struct Header {
    version: u8,
    flags: u8,
    /// The return address's distance from the frame address, where a row does not give one.
    return_address: i8,
    /// The address that functions' starts are relative to, unless each is to its own field.
    origin: Option<u64>,
    functions: Array,
    rows_start: u32,
    rows_end: u32,
}

impl Header {
    fn read(reader: &mut Reader<'_>) -> Result<Self, End> {
        let origin = reader.address();
        let magic = reader.u16()?;
        let [version, flags, abi, _fixed_fp, return_address, auxiliary] = reader.bytes()?;
        let stride: u8 = match (magic, abi, version) {
            (MAGIC, SFRAME_ABI, 1) => 17,
            (MAGIC, SFRAME_ABI, 2) => 20,
            (MAGIC, SFRAME_ABI, 3) => 16,
            _ => return Err(End::BadTable),
        };
        let (count, _rows, rows_len) = (reader.u32()?, reader.u32()?, reader.u32()?);
        let (functions, rows) = (u64::from(reader.u32()?), u64::from(reader.u32()?));

        reader.skip(auxiliary.into())?;
        reader.ahead(functions.wrapping_add(u64::from(count).wrapping_mul(stride.into())))?;

        Ok(Self {
            version,
            flags,
            return_address: return_address as i8,
            // Whatever its flags, the assembler's table is relocated relative to each field.
            origin: (flags & (F_SORTED | F_START_FROM_FIELD) == F_SORTED).then_some(origin),
            functions: Array {
                start: reader.ahead(functions)?,
                count,
                stride,
            },
            rows_start: narrow(reader.ahead(rows)?)?,
            rows_end: narrow(reader.ahead(rows.wrapping_add(rows_len.into()))?)?,
        })
    }

    /// Whether binutils 2.44 or an earlier one wrote this.
    fn is_early(&self) -> bool {
        self.version < 3 && self.flags & F_START_FROM_FIELD == 0
    }

    /// Decodes a function's start, from the first eight `bytes` of its `entry`.
    #[inline]
    fn start(&self, entry: u64, bytes: u64) -> u64 {
        let distance = match self.version {
            3 => bytes as i64,
            _ => (bytes as i32).into(),
        };

        self.origin.unwrap_or(entry).wrapping_add_signed(distance)
    }

    /// Reads which code the entry at `position` covers.
    fn code(&self, reader: &mut Reader<'_>, position: u64) -> Result<Range<u64>, End> {
        reader.seek(position);
        let size = if self.version == 3 { 8 } else { 4 };
        let start = self.start(reader.address(), reader.unsigned(size)?);

        Ok(start..start.saturating_add(reader.u32()?.into()))
    }

    /// Reads the header of the table that follows this one.
    fn following(&self, reader: &mut Reader<'_>) -> Result<(u32, Self), End> {
        let functions_end = self.functions.entry(self.functions.count);

        reader.seek(functions_end.max(self.rows_end.into()));
        for _ in 0..MAX_PADDING {
            let position = reader.position();

            if reader.u8()? != 0 {
                reader.seek(position);
                return Ok((narrow(position)?, Self::read(reader)?));
            }
        }
        Err(End::BadTable)
    }
}

/// An `.sframe` section.
#[derive(Clone, Copy, Debug)]
pub(super) struct Section {
    region: Region,
    first: Header,
    /// Whether the first table is the only one, and sorted.
    searchable: bool,
}

impl Section {
    #[inline(never)]
    pub(super) fn open(source: &mut dyn Source, region: Region) -> Result<Self, End> {
        let mut reader = Reader::new(source, region);
        let first = Header::read(&mut reader)?;

        Ok(Self {
            region,
            first,
            searchable: first.flags & F_SORTED != 0
                && unless_damaged(first.following(&mut reader))?.is_none(),
        })
    }

    pub(super) fn needs_index(&self) -> bool {
        !self.searchable
    }

    #[inline(never)]
    pub(super) fn scan(
        &self,
        source: &mut dyn Source,
        visit: &mut dyn FnMut(Function) -> Result<(), End>,
    ) -> Result<(), End> {
        let mut reader = Reader::new(source, self.region);
        let mut table = Some((0, self.first));

        // Each table starts after the header of the one before, so this ends with the section.
        while let Some((position, header)) = table {
            for number in 0..header.functions.count {
                let entry = header.functions.entry(number);

                visit(Function {
                    code: header.code(&mut reader, entry)?,
                    entry: narrow(entry)?,
                    header: Some(position),
                })?;
            }
            table = unless_damaged(header.following(&mut reader))?;
        }
        Ok(())
    }

    /// The row that covers `place`.
    #[inline(never)]
    pub(super) fn find(
        &self,
        source: &mut dyn Source,
        index: Index<'_>,
        place: &Place,
    ) -> Result<Option<Found>, End> {
        let address = place.instruction();
        let mut reader = Reader::new(source, self.region);
        let mut header = self.first;
        let mut code = 0..0;

        if self.searchable {
            let start = |entry, bytes| header.start(entry, bytes);
            let below = reader.search(header.functions, place, start)?;

            for position in header.functions.candidates(below) {
                code = header.code(&mut reader, position)?;
                if !code.is_empty() {
                    break;
                }
            }
        } else if let Some(function) = index.find(address) {
            reader.seek(function.header.into());
            header = Header::read(&mut reader)?;
            code = header.code(&mut reader, function.entry.into())?;
        }

        if !code.contains(&address) {
            return Ok(None);
        }
        rows::find(&mut reader, &header, &code, address)
    }
}
