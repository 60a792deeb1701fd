// SPDX-License-Identifier: GPL-2.0 OR MIT

//! SFrame: the header of one table, and the entries of its functions.

use core::ops::Range;

use crate::walk::arch::SFRAME_ABI;
use crate::walk::tables::reader::{narrow, Input, Reader};
use crate::walk::tables::search::Array;
use crate::walk::trace::End;

const MAGIC: u16 = 0xdee2;
pub(super) const F_SORTED: u8 = 1;
const F_START_FROM_FIELD: u8 = 4;

/// How much padding may follow a table in a section of several.
const MAX_PADDING: usize = 16;

/// The header of one table. Positions are in the section.
#[derive(Clone, Copy, Debug)]
pub(super) struct Header {
    pub(super) version: u8,
    pub(super) flags: u8,
    /// The return address's distance from the frame address, where a row does not give one.
    pub(super) return_address: i8,
    /// The address that functions' starts are relative to, unless each is to its own field.
    origin: Option<u64>,
    pub(super) functions: Array,
    pub(super) rows_start: u32,
    pub(super) rows_end: u32,
}

impl Header {
    pub(super) fn read(reader: &mut Reader<'_>) -> Result<Self, End> {
        let origin = reader.address();
        let magic = u16::from_le_bytes(reader.bytes()?);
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
    pub(super) fn is_early(&self) -> bool {
        self.version < 3 && self.flags & F_START_FROM_FIELD == 0
    }

    /// Decodes a function's start, from the first eight `bytes` of its `entry`.
    pub(super) fn start(&self, entry: u64, bytes: u64) -> u64 {
        let distance = match self.version {
            3 => bytes as i64,
            _ => (bytes as i32).into(),
        };

        self.origin.unwrap_or(entry).wrapping_add_signed(distance)
    }

    /// Reads which code the entry at `position` covers.
    pub(super) fn code(&self, reader: &mut Reader<'_>, position: u64) -> Result<Range<u64>, End> {
        reader.seek(position);
        let size = if self.version == 3 { 8 } else { 4 };
        let start = self.start(reader.address(), reader.unsigned(size)?);

        Ok(start..start.saturating_add(reader.u32()?.into()))
    }

    /// Moves on to the header of the table that follows this one, and returns its position.
    #[inline(always)]
    pub(super) fn advance(&mut self, reader: &mut Reader<'_>) -> Result<u32, End> {
        let functions_end = self.functions.entry(self.functions.count);

        reader.seek(functions_end.max(self.rows_end.into()));
        for _ in 0..MAX_PADDING {
            let position = reader.position();

            if reader.u8()? != 0 {
                reader.seek(position);
                *self = Self::read(reader)?;
                return narrow(position);
            }
        }
        Err(End::BadTable)
    }
}
