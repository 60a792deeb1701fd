// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Finds code, tables and the build ID through a file's ELF headers.

use core::ops::Range;

use crate::walk::arch::{ELF_MACHINE, ELF_MACHINE_32};
use crate::walk::machine::WordSize;
use crate::walk::nospec;
use crate::walk::source::FileOffset;
use crate::walk::tables::reader::{unless_damaged, Input, Reader, Region, WINDOW};
use crate::walk::tables::search::Array;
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
const SHF_ALLOC: u32 = 2;
const SHF_EXECINSTR: u32 = 4;
const SHF_COMPRESSED: u32 = 0x800;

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

    /// Searches a segment of notes, and takes the ID that it has.
    #[inline(never)]
    fn find(&mut self, reader: &mut Reader<'_>, notes: Region, align: u64) -> Result<(), End> {
        let mask: u64 = if align == 8 { 7 } else { 3 };
        let after =
            |start: u64, len: u32| start.wrapping_add(len.into()).wrapping_add(mask) & !mask;
        let mut at = 0u64;

        for _ in 0..MAX_NOTES {
            reader.seek(notes.offset.wrapping_add(at));
            let (name_len, len, kind) = (reader.u32()?, reader.u32()?, reader.u32()?);
            let contents = after(at.wrapping_add(12), name_len);

            if contents.wrapping_add(len.into()) > notes.len {
                break;
            }
            if kind == NT_GNU_BUILD_ID && name_len == 4 && reader.bytes()? == *b"GNU\0" {
                let id = nospec::head_mut(&mut self.bytes, len as usize);

                self.len = id.len() as u32;
                return reader.read_at(notes.offset.wrapping_add(contents), id);
            }
            at = after(contents, len);
        }
        Ok(())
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

/// A program header or a section header.
struct Header {
    kind: u32,
    flags: u32,
    region: Region,
    /// A segment's alignment, or the position of a section's name in the section of names.
    extra: u64,
}

impl Header {
    #[inline(always)]
    fn read(
        bytes: &[u8],
        [kind, flags, offset, address, len, extra]: [usize; 6],
        word: u8,
    ) -> Self {
        Self {
            kind: field(bytes, kind, 4) as u32,
            flags: field(bytes, flags, 4) as u32,
            region: Region {
                offset: field(bytes, offset, word),
                address: field(bytes, address, word),
                len: field(bytes, len, word),
            },
            extra: field(bytes, extra, 4),
        }
    }
}

/// Where the fields of a [`Header`] are, in its order, in a file of 32 bits and in one of 64.
type Layout = [[usize; 6]; 2];
const SEGMENT: Layout = [[0, 24, 4, 8, 16, 28], [0, 4, 8, 16, 32, 48]];
const SECTION: Layout = [[4, 8, 16, 12, 20, 0], [4, 8, 24, 16, 32, 0]];

/// The ELF header of a little-endian file. Its methods take a reader of the whole file.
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
    pub(super) fn open(reader: &mut Reader<'_>) -> Result<Self, End> {
        let header = reader.peek(64, 64)?;
        let (word, segment_size, section_size) = match header.first_chunk() {
            Some(b"\x7fELF\x01\x01") => (4, 32, 40),
            Some(b"\x7fELF\x02\x01") => (8, 56, 64),
            _ => return Err(End::BadTable),
        };
        let at = |at32, at64, size| field(header, if word == 4 { at32 } else { at64 }, size);
        // The size of an entry, and then their number.
        let array = |start, size_and_count: u64, stride: u8, limit: u16| Array {
            start,
            count: match size_and_count as u16 == u16::from(stride) {
                true => ((size_and_count >> 16) as u32).min(limit.into()),
                false => 0,
            },
            stride,
        };

        Ok(Self {
            word,
            machine: at(18, 18, 4) as u16,
            entry: at(24, 24, word),
            segments: array(
                at(28, 32, word),
                at(42, 54, 4),
                segment_size,
                MAX_PROGRAM_HEADERS,
            ),
            sections: array(
                at(32, 40, word),
                at(46, 58, 4),
                section_size,
                MAX_SECTION_HEADERS,
            ),
            names: (at(48, 60, 4) >> 16) as u16,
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

    /// Reads one of the program headers or the section headers.
    #[inline(never)]
    fn header<const IS_SECTION: bool>(
        &self,
        reader: &mut Reader<'_>,
        number: u32,
    ) -> Result<Header, End> {
        let (array, [narrow, wide]) = match IS_SECTION {
            true => (&self.sections, SECTION),
            false => (&self.segments, SEGMENT),
        };

        reader.seek(array.entry(number));
        let bytes = reader.peek(array.stride.into(), WINDOW)?;

        Ok(match self.word {
            4 => Header::read(bytes, narrow, 4),
            _ => Header::read(bytes, wide, 8),
        })
    }

    /// Goes through the program headers.
    #[inline(never)]
    pub(super) fn segments(
        &self,
        reader: &mut Reader<'_>,
        code: &mut CodeSegments,
        build_id: &mut BuildId,
        found: &mut Found,
    ) -> Result<(), End> {
        let mut code = code.0.iter_mut();

        found.tail = self.sections.start;
        for number in 0..self.segments.count {
            let segment = self.header::<false>(reader, number)?;
            let Some(region) = segment.region.within(reader) else {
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
                    unless_damaged(build_id.find(reader, region, segment.extra))?;
                }
                PT_GNU_EH_FRAME => found.eh_frame_hdr = Some(region),
                PT_GNU_SFRAME => found.sframe = Some(region),
                _ => {}
            }
        }
        Ok(())
    }

    /// What is loaded from `address` to the end of its segment.
    #[cfg(CONFIG_USTACK_EH_FRAME)]
    pub(super) fn loaded_at(&self, reader: &mut Reader<'_>, address: u64) -> Result<Region, End> {
        for number in 0..self.segments.count {
            let segment = self.header::<false>(reader, number)?;

            if let (PT_LOAD, Some(rest)) = (segment.kind, tail(&segment.region, address)) {
                return rest.within(reader).ok_or(End::BadTable);
            }
        }
        Err(End::BadTable)
    }

    /// Goes through the section headers, for tables that have no segment.
    #[inline(never)]
    pub(super) fn sections(&self, reader: &mut Reader<'_>, found: &mut Found) -> Result<(), End> {
        let mut is_go = false;

        if self.sections.count == 0 {
            return Ok(());
        }
        let names = self.header::<true>(reader, self.names.into())?;
        let names = names.region.within(reader).ok_or(End::BadTable)?;

        for number in 0..self.sections.count {
            let section = self.header::<true>(reader, number)?;
            let (kind, flags, at) = (section.kind, section.flags, section.extra);

            if !matches!(kind, SHT_PROGBITS | SHT_GNU_SFRAME | SHT_X86_64_UNWIND)
                || flags & (SHF_EXECINSTR | SHF_COMPRESSED) != 0
            {
                continue;
            }

            let mut name = [0; 13];
            let len = names.len.saturating_sub(at) as usize;
            if let buffer @ [_, ..] = nospec::head_mut(&mut name, len) {
                reader.read_at(names.offset.wrapping_add(at), buffer)?;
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
            *table = table.or(section.region.within(reader));
        }
        // Go's table is wrong wherever Go has switched stacks, and leaves out the frame pointer.
        found.debug_frame = found.debug_frame.filter(|_| !is_go);
        Ok(())
    }

    /// The part of `segment` from its first executable section to its last, if it has any.
    pub(super) fn text(
        &self,
        reader: &mut Reader<'_>,
        segment: &Range<FileOffset>,
    ) -> Result<Option<Range<FileOffset>>, End> {
        let mut text = segment.end..segment.start;

        for number in 0..self.sections.count {
            let Header { flags, region, .. } = self.header::<true>(reader, number)?;
            let start = FileOffset(region.offset).max(segment.start);
            let end = FileOffset(region.offset.saturating_add(region.len)).min(segment.end);

            if flags & SHF_EXECINSTR != 0 && start < end {
                text = text.start.min(start)..text.end.max(end);
            }
        }
        Ok(Some(text).filter(|text| !text.is_empty()))
    }
}

/// The number of 4 or 8 bytes at `at`.
fn field(header: &[u8], at: usize, size: u8) -> u64 {
    (header.get(at..).unwrap_or_default().unsigned(size)).unwrap_or(0)
}
