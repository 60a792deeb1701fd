// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Which tables a file has, and the index of those that need one.

use core::ops::Range;

use crate::walk::machine::WordSize;
use crate::walk::source::{FileOffset, Source};
#[cfg(CONFIG_USTACK_EH_FRAME)]
use crate::walk::tables::eh_frame;
use crate::walk::tables::index::{self, IndexEntry, Section, MAX_INDEXED_FUNCTIONS};
use crate::walk::tables::reader::{unless_damaged, Reader, Region, Window};
use crate::walk::tables::{elf, sframe};
use crate::walk::trace::{End, Method};

/// What a file's ELF headers say.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tables {
    pub(super) code: elf::CodeSegments,
    /// The file's build ID.
    pub build_id: elf::BuildId,
    /// Where a process starts.
    pub(super) entry: Option<FileOffset>,
    /// Whether a process starts in it without a dynamic loader.
    pub(super) is_static: bool,
    is_32_bit: bool,
    pub(super) sframe: Option<sframe::Section>,
    #[cfg(CONFIG_USTACK_EH_FRAME)]
    pub(super) eh_frame: Option<eh_frame::Section>,
    #[cfg(CONFIG_USTACK_EH_FRAME)]
    pub(super) debug_frame: Option<eh_frame::Section>,
}

/// What parsing and indexing need that is too large for a kernel stack.
#[derive(Default)]
pub struct Buffer {
    window: Window,
    found: elf::Found,
}

impl Tables {
    /// Finds the tables and the build ID. Only ELF files of this architecture have tables.
    pub fn parse(source: &mut impl Source) -> Result<Self, End> {
        let mut tables = Self::default();

        tables.parse_in_place(source, &mut Buffer::default())?;
        Ok(tables)
    }

    /// As [`Tables::parse`], into a default value and with a new `buffer`.
    #[inline(never)]
    pub fn parse_in_place(
        &mut self,
        source: &mut dyn Source,
        buffer: &mut Buffer,
    ) -> Result<(), End> {
        let (Buffer { window, found }, whole) = (buffer, Region::whole(source));
        let reader = &mut Reader::new(source, &whole, window);
        let file = unless_damaged(self.read_headers(reader, found))?;

        if let Some(_file) = file.as_ref().filter(|file| file.is_native()) {
            if let Some(region) = found.sframe.as_ref().filter(|_| !self.is_32_bit) {
                unless_damaged(self.open_sframe(&mut Reader::new(source, region, window)))?;
            }
            #[cfg(CONFIG_USTACK_EH_FRAME)]
            unless_damaged(self.open_dwarf((source, window), _file, found))?;
        }
        Ok(())
    }

    #[inline(never)]
    fn open_sframe(&mut self, reader: &mut Reader<'_>) -> Result<(), End> {
        sframe::Section::open(reader).map(|it| self.sframe = Some(it))
    }

    #[cfg(CONFIG_USTACK_EH_FRAME)]
    #[inline(never)]
    fn open_dwarf(
        &mut self,
        input: (&mut dyn Source, &mut Window),
        file: &elf::File,
        found: &elf::Found,
    ) -> Result<(), End> {
        let unsorted =
            |region, method| eh_frame::Section::unsorted(region, method, file.word_size());

        self.debug_frame = found.debug_frame.map(|it| unsorted(it, Method::DebugFrame));
        self.eh_frame = found.eh_frame.map(|it| unsorted(it, Method::EhFrame));
        if let Some(header) = found.eh_frame_hdr {
            self.eh_frame = Some(eh_frame::Section::open(input, file, header)?);
        }
        Ok(())
    }

    fn read_headers(
        &mut self,
        reader: &mut Reader<'_>,
        found: &mut elf::Found,
    ) -> Result<elf::File, End> {
        let file = elf::File::open(reader)?;

        file.segments(reader, &mut self.code, &mut self.build_id, found)?;
        self.entry = self.code.offset(file.entry);
        self.is_static = file.entry != 0 && !found.has_interpreter;
        self.is_32_bit = file.is_native() && file.word_size() == WordSize::Four;
        if file.is_native() && found.wants_sections(&self.code) {
            unless_damaged(file.sections(reader, found))?;
        }
        Ok(file)
    }

    /// The word size of the processes that the file's rows hold for.
    pub fn word(&self) -> WordSize {
        match self.is_32_bit {
            true => WordSize::Four,
            false => WordSize::Eight,
        }
    }

    /// The parts of the file that hold code.
    pub fn code(&self) -> impl Iterator<Item = Range<FileOffset>> + '_ {
        self.code.ranges()
    }

    /// Narrows `segment`, which is one of [`Tables::code`], to its executable sections if it has any.
    ///
    /// Many linkers put symbols and read-only data into the executable segment too.
    pub fn text(
        source: &mut dyn Source,
        segment: &Range<FileOffset>,
    ) -> Result<Range<FileOffset>, End> {
        let (whole, window) = (Region::whole(source), &mut Window::new());
        let reader = &mut Reader::new(source, &whole, window);
        let text = elf::File::open(reader).and_then(|file| file.text(reader, segment));

        Ok(unless_damaged(text)?.flatten().unwrap_or(segment.clone()))
    }

    /// The tables that the file has.
    fn sections(&self) -> [Option<&dyn Section>; 3] {
        #[cfg(CONFIG_USTACK_EH_FRAME)]
        let [eh_frame, debug_frame] = [&self.eh_frame, &self.debug_frame].map(erase);
        #[cfg(not(CONFIG_USTACK_EH_FRAME))]
        let [eh_frame, debug_frame] = [None; 2];

        [erase(&self.sframe), eh_frame, debug_frame]
    }

    /// Calls `visit` with the code that each entry of each table covers, in no order.
    ///
    /// This reads the whole of the tables. A damaged entry may hide those after it.
    pub fn for_each_function(
        &self,
        source: &mut impl Source,
        mut visit: impl FnMut(Method, Range<FileOffset>),
    ) -> Result<(), End> {
        self.sections().iter().flatten().try_for_each(|section| {
            section.scan(source, &mut Window::new(), &mut |function| {
                if let Some(range) = self.code.offsets(&function.code) {
                    visit(function.method, range);
                }
                Ok(())
            })
        })
    }

    /// Whether compiling needs what [`Tables::build_index`] makes.
    pub fn needs_index(&self) -> bool {
        self.sections().iter().flatten().any(|it| it.needs_index())
    }

    /// How many entries [`Tables::build_index`] needs: twice what it keeps, to sort them.
    pub fn index_len(&self, source: &mut dyn Source, buffer: &mut Buffer) -> Result<usize, End> {
        let mut count = 0usize;

        for section in self
            .sections()
            .iter()
            .flatten()
            .filter(|it| it.needs_index())
        {
            count = count.saturating_add(section.count(source, &mut buffer.window)?);
        }
        match count {
            ..=MAX_INDEXED_FUNCTIONS => Ok(count.wrapping_mul(2)),
            _ => Err(End::BadTable),
        }
    }

    /// Builds the index at the start of `entries`, and returns its length.
    #[inline(always)]
    pub fn build_index(
        &self,
        source: &mut dyn Source,
        buffer: &mut Buffer,
        entries: &mut [IndexEntry],
    ) -> Result<usize, End> {
        let halves = entries.split_at_mut_checked(entries.len() / 2);
        let (entries, spare) = halves.ok_or(End::BadTable)?;
        let (base, mut used) = (self.code.base(), 0);

        for section in &self.sections() {
            let (Some(section), first) = (section.filter(|it| it.needs_index()), used) else {
                continue;
            };

            section.scan(source, &mut buffer.window, &mut |function| {
                if let Some(entry) = IndexEntry::new(function, base) {
                    *entries.get_mut(used).ok_or(End::BadTable)? = entry;
                    used = used.wrapping_add(1);
                }
                Ok(())
            })?;
            (entries.get_mut(first..used))
                .and_then(|entries| index::sort(entries, spare))
                .ok_or(End::BadTable)?;
        }
        Ok(used)
    }
}

fn erase(section: &Option<impl Section>) -> Option<&dyn Section> {
    Some(section.as_ref()?)
}
