// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Knowing a runtime's file by the symbols that it exports, whatever it is called.

use std::cell::Cell;
use std::fs::File;
use std::ops::Range;
use std::path::Path;

use object::elf::{self, FileHeader64};
use object::read::elf::{ElfFile64, GnuHashTable, ProgramHeader, Sym, VersionTable};
use object::{LittleEndian as LE, Object, ObjectSegment};

use crate::{Language, Runtime, SUPPORTED};
use ustack_probes::sys::page_size;
use ustack_profile::text;
use ustack_symbols::mmap;

/// No runtime fits in less, so most of a machine's files need not be read.
const MIN_SIZE: u64 = 1 << 20;

/// The dynamic symbols of a file, and their data.
pub struct Exports<'a> {
    elf: ElfFile64<'a, LE>,
    hash: Option<GnuHashTable<'a, FileHeader64<LE>>>,
}

impl<'a> Exports<'a> {
    fn parse(bytes: &'a [u8]) -> Option<Self> {
        let elf = ElfFile64::parse(bytes).ok()?;
        let hash = elf.elf_section_table().gnu_hash(LE, bytes).ok()?;

        Some(Self {
            hash: hash.map(|(table, _)| table),
            elf,
        })
    }

    /// The addresses of a symbol that the file defines.
    pub fn find(&self, name: &str) -> Option<Range<u64>> {
        let (name, symbols) = (name.as_bytes(), self.elf.elf_dynamic_symbol_table());
        let symbol = match &self.hash {
            Some(table) => {
                let versions = VersionTable::default();
                let found = table.find(LE, name, elf::gnu_hash(name), None, symbols, &versions);
                found?.1
            }
            None => symbols
                .iter()
                .find(|it| it.name(LE, symbols.strings()) == Ok(name))?,
        };
        let start = symbol.st_value(LE);

        (!symbol.is_undefined(LE)).then_some(start..start.checked_add(symbol.st_size(LE))?)
    }

    /// The C string that the word at `address` points to.
    pub fn string_at(&self, address: u64) -> Option<&'a [u8]> {
        const MAX_SIZE: u64 = 128;

        let string = self.word(address).filter(|&string| string != 0)?;
        let mut segments = self.elf.segments();
        let bytes = segments.find_map(|segment| segment.data_range(string, MAX_SIZE).ok()?)?;
        Some(text::until_zero(bytes))
    }

    /// The word that the file has for `address`.
    pub fn word(&self, address: u64) -> Option<u64> {
        let mut segments = self.elf.segments();
        let bytes = segments.find_map(|segment| segment.data_range(address, 8).ok()?)?;

        Some(u64::from_le_bytes(*bytes.first_chunk()?))
    }

    /// The addresses of each segment of code, and its offset in the file.
    fn code(&self) -> impl Iterator<Item = (Range<u64>, u64)> + '_ {
        let headers = self.elf.elf_program_headers().iter();

        headers
            .filter(|it| it.p_type(LE) == elf::PT_LOAD && it.p_flags(LE) & elf::PF_X != 0)
            .map(|it| {
                let start = it.p_vaddr(LE);
                (start..start.saturating_add(it.p_memsz(LE)), it.p_offset(LE))
            })
    }

    fn offset_of(&self, address: u64) -> Option<u64> {
        let (range, offset) = self.code().find(|(range, _)| range.contains(&address))?;

        offset.checked_add(address - range.start)
    }
}

/// A file that holds a runtime.
pub struct RuntimeFile {
    pub(super) language: &'static Language,
    /// Its index in [`SUPPORTED`].
    pub(super) slot: usize,
    /// Or else why its scripts cannot be read.
    pub(super) runtime: Result<Box<dyn Runtime>, String>,
    /// Whether the BPF programs have been told of it.
    pub(super) is_described: Cell<bool>,
    /// From its first page of code to the end of the last, as it was linked.
    pub(super) code: Range<u64>,
    /// The addresses of the function that executes scripts, and its offset in the file.
    evaluator: (Range<u64>, u64),
}

impl RuntimeFile {
    pub(super) fn recognise(file: &File, path: &Path) -> Option<Self> {
        file.metadata().ok().filter(|it| it.len() >= MIN_SIZE)?;
        let bytes = mmap::map(file)?;
        let exports = Exports::parse(&bytes)?;
        let mut supported = SUPPORTED.iter().enumerate();
        let (slot, found) =
            supported.find_map(|(slot, it)| Some((slot, (it.recognise)(&exports)?)))?;

        let start = exports.code().next()?.0.start;
        let evaluator = match found.evaluator {
            Some(addresses) => (addresses.clone(), exports.offset_of(addresses.start)?),
            None => (0..0, 0),
        };
        let refuse = |version| format!("{version} is not supported: {}", text::path(path));
        Some(Self {
            language: SUPPORTED[slot].language,
            slot,
            runtime: found.runtime.map_err(refuse),
            code: start - start % page_size() as u64..exports.code().last()?.0.end,
            evaluator,
            is_described: Cell::new(false),
        })
    }

    /// How far above its addresses a process has it, whose first page of code is at `start`.
    pub(super) fn bias(&self, start: u64) -> u64 {
        start.wrapping_sub(self.code.start)
    }

    pub(super) fn generates_code(&self) -> bool {
        self.evaluator.0.is_empty()
    }

    /// Whether an offset in the file is in the evaluator.
    pub(super) fn evaluates(&self, offset: u64) -> bool {
        let (addresses, start) = &self.evaluator;

        offset.wrapping_sub(*start) < addresses.end - addresses.start
    }

    /// The same for a distance from the first page of code.
    pub(super) fn evaluates_at(&self, distance: u64) -> bool {
        self.evaluator
            .0
            .contains(&self.code.start.wrapping_add(distance))
    }

    pub(super) fn refusal(&self) -> Option<&str> {
        self.runtime.as_ref().err().map(String::as_str)
    }
}
