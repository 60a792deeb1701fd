// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The entries of `.eh_frame` and `.debug_frame`, and the numbers and pointers that they consist of.

use core::ops::Range;

use crate::walk::arch::{self, Register, IP, LINK, SP};
use crate::walk::machine::WordSize;
use crate::walk::tables::reader::{Input, Reader};
use crate::walk::trace::{End, Method};

/// How long one entry may be.
const MAX_ENTRY_LEN: u64 = 1 << 20;

/// How many letters an augmentation string may have.
const MAX_AUGMENTATION: usize = 8;

/// Which of the two sections a table is, and for which size of word.
#[derive(Clone, Copy, Debug)]
pub(super) struct Dialect {
    /// [`Method::EhFrame`] or [`Method::DebugFrame`].
    pub(super) method: Method,
    pub(super) word: WordSize,
}

/// How a pointer is stored: a `DW_EH_PE_*` byte.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Encoding(pub(super) u8);

impl Encoding {
    const ABSOLUTE: u8 = 0x00;
    const FROM_FIELD: u8 = 0x10;
    const ALIGNED: u8 = 0x50;

    /// Signed numbers of four bytes from the start of `.eh_frame_hdr`.
    pub(super) const FROM_HEADER_4: Self = Self(0x3b);
    /// The same, of eight bytes.
    pub(super) const FROM_HEADER_8: Self = Self(0x3c);
    /// A signed number of four bytes from its own field.
    const FROM_FIELD_4: Self = Self(0x1b);
    /// There is no pointer.
    pub(super) const OMITTED: Self = Self(0xff);

    /// This encoding, with a size in the place of "as large as a word".
    pub(super) fn sized(self, word: WordSize) -> Self {
        match (self.0 & 7, word) {
            (0, WordSize::Four) => Self(self.0 | 3),
            _ => self,
        }
    }

    /// Reads the stored number, whatever it is relative to.
    pub(super) fn number(self, reader: &mut Reader<'_>) -> Result<u64, End> {
        if self.0 & 0x70 == Self::ALIGNED {
            reader.skip(reader.address().wrapping_neg() % 8)?;
        }
        Ok(match self.0 & 0xf {
            0x0 | 0x4 | 0x8 | 0xc => reader.unsigned(8)?,
            0x1 => reader.uleb128()?,
            0x2 => reader.unsigned(2)?,
            0x3 => reader.unsigned(4)?,
            0x9 => reader.sleb128()? as u64,
            0xa => reader.signed(2)? as u64,
            0xb => reader.signed(4)? as u64,
            _ => return Err(End::BadTable),
        })
    }

    /// Reads an address.
    pub(super) fn pointer(self, reader: &mut Reader<'_>) -> Result<u64, End> {
        let origin = match self.0 & 0xf0 {
            Self::ABSOLUTE | Self::ALIGNED => 0,
            Self::FROM_FIELD => reader.address(),
            _ => return Err(End::BadTable),
        };

        Ok(origin.wrapping_add(self.number(reader)?))
    }
}

/// How every entry starts.
pub(super) struct Head {
    /// The position of the entry's CIE, unless it is one.
    pub(super) cie: Option<u64>,
    /// The position of the rest of the entry.
    pub(super) body: Range<u64>,
}

impl Head {
    /// Reads the entry at `position`. The section's terminator counts as damage.
    #[inline(always)]
    pub(super) fn read(reader: &mut Reader<'_>, position: u64, of: Dialect) -> Result<Self, End> {
        reader.seek(position);
        let first = u64::from_le_bytes(reader.bytes()?);
        // The length, where the field that names the CIE is, and that field.
        let (len, field, id) = match first as u32 {
            u32::MAX => Self::read_long(reader, position, of)?,
            len => (len.into(), position.wrapping_add(4), (first as i64) >> 32),
        };
        let rest = field.wrapping_add(len).wrapping_sub(reader.position());

        if !(4..=MAX_ENTRY_LEN).contains(&len) {
            return Err(End::BadTable);
        }
        Ok(Self {
            cie: match (of.method, id as u32) {
                (Method::DebugFrame, _) => u64::try_from(id).ok(),
                (_, 0) => None,
                (_, back) => Some(field.checked_sub(back.into()).ok_or(End::BadTable)?),
            },
            body: reader.position()..reader.ahead(rest)?,
        })
    }

    /// Reads the fields of an entry whose length has 64 bits.
    fn read_long(reader: &mut Reader<'_>, at: u64, of: Dialect) -> Result<(u64, u64, i64), End> {
        let size = if of.method == Method::DebugFrame {
            8
        } else {
            4
        };

        reader.seek(at.wrapping_add(4));
        Ok((reader.unsigned(8)?, reader.position(), reader.signed(size)?))
    }
}

/// How the FDEs of one CIE start.
#[derive(Clone, Copy)]
pub(super) struct Layout {
    pub(super) addresses: Encoding,
    /// Whether they have augmentation data.
    augmented: bool,
}

/// A common information entry: what many functions share.
#[derive(Clone)]
pub(super) struct Cie {
    pub(super) dialect: Dialect,
    pub(super) code_factor: u64,
    pub(super) data_factor: i64,
    pub(super) layout: Layout,
    /// The column that has the return address.
    pub(super) return_column: Register,
    /// Whether the functions' callers were interrupted, and did not call.
    pub(super) signal: bool,
    /// The position of the instructions that make every function's first row.
    pub(super) instructions: Range<u64>,
}

impl Cie {
    #[inline(never)]
    pub(super) fn read(
        reader: &mut Reader<'_>,
        position: u64,
        dialect: Dialect,
    ) -> Result<Self, End> {
        let head = Head::read(reader, position, dialect)?;
        let version = reader.u8()?;
        let mut letters = [0; MAX_AUGMENTATION];

        for letter in &mut letters {
            *letter = reader.u8()?;
            if *letter == 0 {
                break;
            }
        }
        if head.cie.is_some() || !matches!(letters, [0 | b'z', .., 0]) {
            return Err(End::BadTable);
        }
        match version {
            1 | 3 => {}
            // The sizes of an address and of a segment selector.
            4 if reader.bytes()? == [dialect.word as u8, 0] => {}
            _ => return Err(End::BadTable),
        }

        let mut cie = Self {
            dialect,
            code_factor: reader.uleb128()?,
            data_factor: reader.sleb128()?,
            layout: Layout {
                addresses: Encoding(Encoding::ABSOLUTE).sized(dialect.word),
                augmented: matches!(letters, [b'z', ..]),
            },
            return_column: arch::tracked(reader.uleb128()?, dialect.word)
                .filter(|&it| it == IP || (LINK.is_some() && it.0 < SP.0))
                .ok_or(End::BadTable)?,
            signal: false,
            instructions: head.body,
        };
        if cie.layout.augmented {
            cie.augment(reader, &letters)?;
        }
        cie.instructions.start = reader.position();
        Ok(cie)
    }

    #[inline(always)]
    fn augment(&mut self, reader: &mut Reader<'_>, letters: &[u8]) -> Result<(), End> {
        let len = reader.uleb128()?;
        let end = reader.ahead(len)?;

        for letter in letters.iter().skip(1) {
            match letter {
                b'R' => self.layout.addresses = Encoding(reader.u8()?).sized(self.dialect.word),
                b'S' => self.signal = true,
                // arm64: return addresses are signed with the other key, and the stack is tagged.
                b'B' | b'G' => {}
                b'L' => reader.skip(1)?,
                b'P' => {
                    let personality = Encoding(reader.u8()?);
                    if personality != Encoding::OMITTED {
                        personality.sized(self.dialect.word).number(reader)?;
                    }
                }
                // The data of an unknown letter has no known size, but all data has.
                _ => break,
            }
        }
        reader.seek(end);
        Ok(())
    }
}

/// A frame description entry: one function's.
pub(super) struct Fde {
    pub(super) code: Range<u64>,
    /// The position of the instructions that make its rows.
    pub(super) instructions: Range<u64>,
}

impl Fde {
    #[inline(always)]
    pub(super) fn read(reader: &mut Reader<'_>, head: &Head, layout: Layout) -> Result<Self, End> {
        reader.seek(head.body.start);
        let (start, len) = match layout.addresses {
            // Nearly every file has this one.
            Encoding::FROM_FIELD_4 => {
                let both = u64::from_le_bytes(reader.bytes()?) as i64;
                let field = reader.address_at(head.body.start);

                (
                    field.wrapping_add_signed((both as i32).into()),
                    (both >> 32) as u64,
                )
            }
            other => (other.pointer(reader)?, other.number(reader)?),
        };

        // Most entries have no augmentation data.
        if layout.augmented && reader.u8()? != 0 {
            reader.seek(reader.position().wrapping_sub(1));
            let data = reader.uleb128()?;
            reader.skip(data)?;
        }
        Ok(Self {
            code: start..start.saturating_add(len),
            instructions: reader.position()..head.body.end,
        })
    }
}
