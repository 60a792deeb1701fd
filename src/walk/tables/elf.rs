// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Finds code, tables and the build ID through a file's ELF headers.

use core::ops::Range;

use crate::walk::arch::{ELF_MACHINE, ELF_MACHINE_32};
use crate::walk::machine::WordSize;
use crate::walk::nospec;
use crate::walk::source::{FileOffset, Source};
use crate::walk::tables::reader::{unless_damaged, Array, Reader, Region};
use crate::walk::trace::End;

const MAX_CODE_SEGMENTS: usize = 6;
const MAX_PROGRAM_HEADERS: u16 = 256;
const MAX_SECTION_HEADERS: u16 = 1024;
/// How many notes of one segment are searched for the build ID.
const MAX_NOTES: usize = 32;

/// A stripped file has no more between its last segment and its section headers.
const STRIPPED_TAIL: u64 = 1024;
/// An `.eh_frame_hdr` that is no longer lists little but the start files and the PLT.
const TINY_HEADER: u64 = 12 + 8 * 8;

const PT_LOAD: u32 = 1;
const PT_INTERP: u32 = 3;
const PT_NOTE: u32 = 4;
const PT_GNU_EH_FRAME: u32 = 0x6474_e550;
const PT_GNU_SFRAME: u32 = 0x6474_e554;
const PF_X: u32 = 1;

const SHT_PROGBITS: u32 = 1;
const SHT_GNU_SFRAME: u32 = 0x6fff_fff4;
const SHT_X86_64_UNWIND: u32 = 0x7000_0001;
const SHF_ALLOC: u64 = 2;
const SHF_EXECINSTR: u64 = 4;
const SHF_COMPRESSED: u64 = 0x800;

const NT_GNU_BUILD_ID: u32 = 3;

/// The executable segments. Each has its own distance between file offsets and addresses.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct CodeSegments([Region; MAX_CODE_SEGMENTS]);

impl CodeSegments {
    fn segments(&self) -> impl Iterator<Item = &Region> {
        self.0.iter().take_while(|segment| segment.len != 0)
    }

    /// The lowest address of any code.
    pub(super) fn base(&self) -> u64 {
        self.segments().map(|s| s.address).min().unwrap_or(0)
    }

    pub(super) fn ranges(&self) -> impl Iterator<Item = Range<FileOffset>> + '_ {
        self.segments()
            .map(|s| FileOffset(s.offset)..FileOffset(s.offset.wrapping_add(s.len)))
    }

    /// The address that the code at `offset` was linked at, and those of its segment.
    pub(super) fn address(&self, offset: FileOffset) -> Option<(u64, Range<u64>)> {
        self.segments().find_map(|segment| {
            let distance = offset.0.wrapping_sub(segment.offset);
            let at = |distance| segment.address.wrapping_add(distance);

            (distance < segment.len).then(|| (at(distance), at(0)..at(segment.len)))
        })
    }

    /// Where in the file the code at `address` is.
    pub(super) fn offset(&self, address: u64) -> Option<FileOffset> {
        Some(self.offsets(&(address..address))?.start)
    }

    /// Where in the file the code at `addresses` is.
    pub(super) fn offsets(&self, addresses: &Range<u64>) -> Option<Range<FileOffset>> {
        let rest = self.segments().find_map(|s| tail(s, addresses.start))?;
        let len = rest.len.min(addresses.end.saturating_sub(addresses.start));

        Some(FileOffset(rest.offset)..FileOffset(rest.offset.wrapping_add(len)))
    }
}

/// The part of `region` from `address` on.
fn tail(region: &Region, address: u64) -> Option<Region> {
    let distance = address.checked_sub(region.address)?;

    Some(Region {
        offset: region.offset.checked_add(distance)?,
        address,
        len: region.len.checked_sub(distance).filter(|&len| len != 0)?,
    })
}

/// A file's GNU build ID, cut to 20 bytes.
#[derive(Clone, Copy, Debug, Default)]
pub struct BuildId {
    /// The ID, and then zeros.
    pub bytes: [u8; 20],
    /// Its length, which is zero if the file has none.
    pub len: u32,
}

impl BuildId {
    /// The ID alone.
    pub fn bytes(&self) -> &[u8] {
        self.bytes.get(..self.len as usize).unwrap_or(&[])
    }

    /// Searches a segment of notes.
    #[inline(never)]
    fn find(source: &mut dyn Source, notes: Region, align: u64) -> Result<Self, End> {
        let mut reader = Reader::new(source, notes);
        let mask: u64 = if align == 8 { 7 } else { 3 };
        let aligned = |position: u64| position.saturating_add(mask) & !mask;
        let mut id = Self::default();

        for _ in 0..MAX_NOTES {
            let (name_len, len, kind) = (reader.u32()?, reader.u32()?, reader.u32()?);
            let contents = aligned(reader.ahead(name_len.into())?);
            let wanted = kind == NT_GNU_BUILD_ID && name_len == 4 && reader.bytes()? == *b"GNU\0";

            reader.seek(contents);
            if wanted {
                for byte in id.bytes.iter_mut().take(len as usize) {
                    *byte = reader.u8()?;
                    id.len = id.len.wrapping_add(1);
                }
                break;
            }
            reader.seek(aligned(reader.ahead(len.into())?));
        }
        Ok(id)
    }
}

/// The tables that the headers name.
#[derive(Default)]
pub(super) struct Found {
    pub(super) sframe: Option<Region>,
    pub(super) eh_frame_hdr: Option<Region>,
    pub(super) eh_frame: Option<Region>,
    pub(super) debug_frame: Option<Region>,
    pub(super) has_interpreter: bool,
    /// How many bytes lie between the last segment and the section headers.
    tail: u64,
}

impl Found {
    /// Whether the section headers may name a table that the program headers do not.
    ///
    /// They are not loaded with the program, so reading them often means waiting for the disk.
    pub(super) fn wants_sections(&self, code: &CodeSegments) -> bool {
        match (self.sframe, self.eh_frame_hdr) {
            // There may be `.debug_frame`.
            (_, Some(header)) if self.tail > STRIPPED_TAIL || header.len <= TINY_HEADER => true,
            (Some(_), Some(_)) => false,
            // lld and mold give `.sframe` no segment. Unlike GNU ld, they put tables before code.
            (None, Some(header)) => header.address < code.base(),
            (_, None) => true,
        }
    }
}

struct Segment {
    kind: u32,
    flags: u32,
    region: Region,
    align: u64,
}

/// The ELF header of a little-endian file.
pub(super) struct File {
    /// The size of an address: 4 or 8.
    word: u8,
    machine: u16,
    /// The address that a process starts at.
    pub(super) entry: u64,
    segments: Array,
    sections: Array,
    /// The section that holds the sections' names.
    names: u16,
}

impl File {
    #[inline(never)]
    pub(super) fn open(source: &mut dyn Source) -> Result<Self, End> {
        let whole = Region::whole(source);
        let mut reader = Reader::new(source, whole);
        let (word, segment_size, section_size) = match &reader.bytes()? {
            b"\x7fELF\x01\x01" => (4, 32, 40),
            b"\x7fELF\x02\x01" => (8, 56, 64),
            _ => return Err(End::BadTable),
        };

        reader.seek(18);
        let machine = reader.u16()?;
        reader.skip(4)?;
        let entry = reader.unsigned(word)?;
        let (segments, sections) = (reader.unsigned(word)?, reader.unsigned(word)?);
        reader.skip(6)?;

        let mut array = |start, stride: u8, limit: u16| {
            let (size, count) = (reader.u16()?, reader.u16()?);
            let count = if size == u16::from(stride) { count } else { 0 };

            Ok(Array {
                start,
                count: count.min(limit).into(),
                stride,
            })
        };

        Ok(Self {
            word,
            machine,
            entry,
            segments: array(segments, segment_size, MAX_PROGRAM_HEADERS)?,
            sections: array(sections, section_size, MAX_SECTION_HEADERS)?,
            names: reader.u16()?,
        })
    }

    /// Whether this is a file whose tables the walker can use.
    pub(super) fn is_native(&self) -> bool {
        match self.word {
            4 => Some(self.machine) == ELF_MACHINE_32,
            _ => self.machine == ELF_MACHINE,
        }
    }

    pub(super) fn word_size(&self) -> WordSize {
        match self.word {
            4 => WordSize::Four,
            _ => WordSize::Eight,
        }
    }

    /// Reads a program header. It takes one read of the source and no window.
    fn segment(&self, source: &mut dyn Source, number: u32) -> Result<Segment, End> {
        let header = record(source, &self.segments, number)?;
        let half = |at| field(&header, at, 4);
        let word = |at32, at64| match self.word {
            4 => half(at32),
            _ => field(&header, at64, 8),
        };

        Ok(Segment {
            kind: half(0) as u32,
            flags: half(if self.word == 4 { 24 } else { 4 }) as u32,
            region: Region {
                offset: word(4, 8),
                address: word(8, 16),
                len: word(16, 32),
            },
            align: word(28, 48),
        })
    }

    /// Goes through the program headers.
    pub(super) fn segments(
        &self,
        source: &mut dyn Source,
        code: &mut CodeSegments,
        build_id: &mut BuildId,
    ) -> Result<Found, End> {
        let mut found = Found {
            tail: self.sections.start,
            ..Found::default()
        };
        let mut code = code.0.iter_mut();

        for number in 0..self.segments.count {
            let segment = self.segment(source, number)?;
            let Some(region) = segment.region.within(source) else {
                continue;
            };

            let end = region.offset.wrapping_add(region.len);

            found.tail = found.tail.min(self.sections.start.saturating_sub(end));
            match segment.kind {
                PT_INTERP => found.has_interpreter = true,
                PT_LOAD if segment.flags & PF_X != 0 => {
                    if region.address.checked_add(region.len).is_none() {
                        continue;
                    }
                    if let Some(place) = code.next() {
                        *place = region;
                    }
                }
                PT_NOTE if build_id.len == 0 => {
                    let id = unless_damaged(BuildId::find(source, region, segment.align))?;
                    *build_id = id.unwrap_or_default();
                }
                PT_GNU_EH_FRAME => found.eh_frame_hdr = Some(region),
                PT_GNU_SFRAME => found.sframe = Some(region),
                _ => {}
            }
        }
        Ok(found)
    }

    /// What is loaded from `address` to the end of its segment.
    #[cfg(CONFIG_USTACK_EH_FRAME)]
    pub(super) fn loaded_at(&self, source: &mut dyn Source, address: u64) -> Result<Region, End> {
        for number in 0..self.segments.count {
            let segment = self.segment(source, number)?;

            if let (PT_LOAD, Some(rest)) = (segment.kind, tail(&segment.region, address)) {
                return rest.within(source).ok_or(End::BadTable);
            }
        }
        Err(End::BadTable)
    }

    /// Goes through the section headers, for tables that have no segment.
    #[inline(never)]
    pub(super) fn sections(&self, source: &mut dyn Source, found: &mut Found) -> Result<(), End> {
        // The flags, the address, the offset and the size follow each other.
        let word = |header: &Record, index: u8| {
            field(
                header,
                index.wrapping_mul(self.word).wrapping_add(8).into(),
                self.word,
            )
        };
        let contents = |header: &Record| Region {
            address: word(header, 1),
            offset: word(header, 2),
            len: word(header, 3),
        };
        let mut is_go = false;

        if self.sections.count == 0 {
            return Ok(());
        }
        let names = contents(&record(source, &self.sections, self.names.into())?);
        let names = names.within(source).ok_or(End::BadTable)?;

        for number in 0..self.sections.count {
            let header = record(source, &self.sections, number)?;
            let (kind, flags) = (field(&header, 4, 4) as u32, word(&header, 0));

            if !matches!(kind, SHT_PROGBITS | SHT_GNU_SFRAME | SHT_X86_64_UNWIND)
                || flags & (SHF_EXECINSTR | SHF_COMPRESSED) != 0
            {
                continue;
            }

            let at = field(&header, 0, 4);
            let mut name = [0; 13];
            let len = names.len.saturating_sub(at) as usize;
            if let buffer @ [_, ..] = nospec::head_mut(&mut name, len) {
                source.read(FileOffset(names.offset.wrapping_add(at)), buffer)?;
            }

            let table = match flags & SHF_ALLOC != 0 {
                true if name.starts_with(b".sframe\0") => &mut found.sframe,
                true if name.starts_with(b".eh_frame\0") => &mut found.eh_frame,
                false if name == *b".debug_frame\0" => &mut found.debug_frame,
                _ => {
                    is_go |= name == *b".go.buildinfo";
                    continue;
                }
            };
            *table = table.or(contents(&header).within(source));
        }
        // Go's table is wrong wherever Go has switched stacks, and leaves out the frame pointer.
        found.debug_frame = found.debug_frame.filter(|_| !is_go);
        Ok(())
    }
}

/// A program header or a section header.
type Record = [u8; 64];

fn record(source: &mut dyn Source, array: &Array, number: u32) -> Result<Record, End> {
    let mut record = [0; 64];
    let (offset, len) = (array.entry(number), usize::from(array.stride));

    if len > record.len() || len as u64 > source.size().saturating_sub(offset) {
        return Err(End::BadTable);
    }
    source.read(FileOffset(offset), nospec::head_mut(&mut record, len))?;
    Ok(record)
}

/// The number of 4 or 8 bytes at `at`.
#[inline(always)]
fn field(record: &Record, at: usize, size: u8) -> u64 {
    let bytes = record.get(at..).and_then(<[u8]>::first_chunk);
    let value = bytes.map_or(0, |bytes| u64::from_le_bytes(*bytes));

    match size {
        4 => value & u64::from(u32::MAX),
        _ => value,
    }
}
