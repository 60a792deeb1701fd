// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `.eh_frame`: finds a function's entry, through `.eh_frame_hdr` or an index.
//!
//! `.debug_frame` differs only in how an entry names its CIE, and always needs the index.

mod common;
mod entry;
mod expression;
mod kept;
mod opcodes;
mod program;
mod row;
mod value;

use core::cell::Cell;
use core::num::NonZeroU64;

use crate::walk::machine::WordSize;
use crate::walk::packed::PackedRule;
use crate::walk::rows::Rows;
use crate::walk::rule::Action;
use crate::walk::source::{FileOffset, Source};
use crate::walk::tables::elf;
use crate::walk::tables::index::{self, Function, Index, Visit, MAX_ENTRIES};
use crate::walk::tables::reader::{narrow, unless_damaged, Input, Reader, Region, Window, WINDOW};
use crate::walk::tables::search::{Array, Search};
use crate::walk::trace::{End, Method};

use entry::{Cie, Dialect, Encoding, Fde, Head};
use program::Machine;
pub(super) use row::Evaluator;

/// A CIE that has been read.
struct KnownCie {
    /// The serial number of its file, and its offset there.
    key: (Option<NonZeroU64>, u64),
    cie: Cie,
    /// The row that its functions start with, if `common/` can compile them.
    initial: Option<common::State>,
}

pub(super) struct Scratch {
    header: Window,
    entries: Window,
    common: common::Scratch,
    machine: Machine,
    evaluator: Evaluator,
    /// A file has about three CIEs, and reading one costs as much as twenty rows.
    cies: [Option<KnownCie>; 16],
}

impl Scratch {
    pub(super) const fn new() -> Self {
        Self {
            header: Window::new(),
            entries: Window::new(),
            common: common::Scratch::new(),
            machine: Machine::new(),
            evaluator: Evaluator::new(),
            cies: [const { None }; 16],
        }
    }

    /// Replaces the row that is kept in `rows` with a rule, if one holds for all of the row's code.
    #[cold]
    #[inline(never)]
    fn fold(&mut self, rows: &mut Rows, word: WordSize) -> Result<(), End> {
        let (offset, asked) = (rows.wanted().wrapping_add(rows.to_offset), Cell::new(false));
        let rule = match &self
            .evaluator
            .rule_at(&rows.long, FileOffset(offset), &asked)
        {
            Ok(rule) if asked.get() || rule.action == Action::Evaluate => PackedRule::LONG,
            Ok(rule) => rows.long.pack(rule, word)?,
            &Err(end) => return Err(end),
        };

        rows.set_all(rule);
        Ok(())
    }
}

/// The sorted table of `.eh_frame_hdr`: pairs of a function's address and its entry's.
#[derive(Clone, Copy, Debug)]
struct Header {
    region: Region,
    pairs: Array,
}

impl Header {
    /// Returns the address of `.eh_frame`, and the table if it has one that can be searched.
    fn open(
        source: &mut dyn Source,
        region: Region,
        word: WordSize,
        window: &mut Window,
    ) -> Result<(u64, Option<Self>), End> {
        let mut reader = Reader::new(source, &region, window);
        let [1, pointer, count, pairs] = reader.bytes()? else {
            return Err(End::BadTable);
        };
        let eh_frame = Encoding(pointer).sized(word).pointer(&mut reader)?;
        let stride = match Encoding(pairs) {
            _ if Encoding(count) == Encoding::OMITTED => return Ok((eh_frame, None)),
            Encoding::FROM_HEADER_4 => 8,
            Encoding::FROM_HEADER_8 => 16,
            _ => return Ok((eh_frame, None)),
        };
        let pairs = Array {
            count: narrow(Encoding(count).sized(word).number(&mut reader)?)?,
            start: reader.position(),
            stride,
        };

        Ok((eh_frame, Some(Self { region, pairs })))
    }

    /// Returns the address of the entry of the last function that starts at or before the wanted
    /// byte, leaving out the `skip` nearest. Narrows `rows` to where that is the answer.
    #[inline(never)]
    fn find(
        &self,
        source: &mut dyn Source,
        (search, window): (&mut Search, &mut Window),
        skip: usize,
        rows: &mut Rows,
    ) -> Result<Option<u64>, End> {
        let reader = &mut Reader::new(source, &self.region, window);
        let (table, start) = ((Method::EhFrame, self.pairs), |_, bytes| {
            self.address(bytes)
        });
        let (below, around) = search.find(reader, table, rows.code(), rows.wanted(), start)?;

        rows.limit(&around);
        let Some(pair) = self.pairs.candidates(below).nth(skip) else {
            return Ok(None);
        };
        // The entry's address ends the pair.
        reader.seek(pair.wrapping_add(self.pairs.stride.into()).wrapping_sub(8));
        let bytes = u64::from_le_bytes(reader.bytes()?);
        let spare = if self.pairs.stride == 8 { 32 } else { 0 };

        Ok(Some(self.address(bytes >> spare)))
    }

    /// Decodes the address that `bytes` start with.
    fn address(&self, bytes: u64) -> u64 {
        let distance = match self.pairs.stride {
            8 => (bytes as i32).into(),
            _ => bytes as i64,
        };

        self.region.address.wrapping_add_signed(distance)
    }
}

/// What one entry says of the wanted byte.
enum Outcome {
    /// The entry covers it, and its rows are compiled.
    Compiled,
    /// The entry covers it, and this came of keeping that one row in the rows' long rule.
    Kept(Result<(), End>),
    Elsewhere,
    /// The entry covers nothing, and may hide one that starts at the same address. The entry after
    /// it is at this position.
    Empty(u64),
}

/// An `.eh_frame` or `.debug_frame` section. Its region may run on to the end of its segment.
#[derive(Clone, Copy, Debug)]
pub(super) struct Section {
    region: Region,
    header: Option<Header>,
    dialect: Dialect,
}

impl Section {
    /// A section that has no sorted table.
    pub(super) fn unsorted(region: Region, method: Method, word: WordSize) -> Self {
        Self {
            region,
            header: None,
            dialect: Dialect { method, word },
        }
    }

    /// The `.eh_frame` that `.eh_frame_hdr`, which lies in `region`, points to.
    pub(super) fn open(
        (source, window): (&mut dyn Source, &mut Window),
        file: &elf::File,
        region: Region,
    ) -> Result<Self, End> {
        let (address, header) = Header::open(source, region, file.word_size(), window)?;
        let whole = Region::whole(source);
        let region = file.loaded_at(&mut Reader::new(source, &whole, window), address)?;

        Ok(Self {
            header,
            ..Self::unsorted(region, Method::EhFrame, file.word_size())
        })
    }

    /// Adds the rows of the function that holds the wanted byte. See [`super::compile::settle`].
    #[inline(never)]
    pub(super) fn compile(
        &self,
        source: &mut dyn Source,
        index: &Index<'_>,
        (search, scratch): (&mut Search, &mut Scratch),
        rows: &mut Rows,
    ) -> Result<bool, End> {
        // There are only so many candidates.
        for skip in 0.. {
            let position = match &self.header {
                Some(header) => (header.find(source, (search, &mut scratch.header), skip, rows)?)
                    .map(|entry| entry.wrapping_sub(self.region.address)),
                None if skip == 0 => {
                    (index.find(self.dialect.method, rows)).map(|it| it.entry.into())
                }
                None => None,
            };
            let Some(position) = position else {
                break;
            };

            let mut outcome = self.compile_entry(source, scratch, position, rows)?;
            let is_empty = matches!(outcome, Outcome::Empty(_));

            // Of the functions at one address, lld lists the first alone.
            if let Outcome::Empty(next) = outcome {
                let hidden = unless_damaged(self.compile_entry(source, scratch, next, rows))?;
                outcome = hidden.unwrap_or(Outcome::Elsewhere);
            }
            match outcome {
                Outcome::Compiled => return Ok(true),
                Outcome::Kept(kept) => {
                    return (kept.and_then(|()| scratch.fold(rows, self.dialect.word)))
                        .map(|()| true)
                }
                _ if is_empty => {}
                _ => break,
            }
        }
        Ok(false)
    }

    /// Compiles the entry at `position`, if it covers the wanted byte.
    #[inline(never)]
    fn compile_entry(
        &self,
        source: &mut dyn Source,
        scratch: &mut Scratch,
        position: u64,
        rows: &mut Rows,
    ) -> Result<Outcome, End> {
        let reader = &mut Reader::new(source, &self.region, &mut scratch.entries);
        let head = Head::read(reader, position, self.dialect)?;
        let position = head.cie.ok_or(End::BadTable)?;
        let key = (reader.serial(), self.region.offset.wrapping_add(position));
        let hash = key.0.map_or(0, u64::from).wrapping_add(key.1 << 8);
        let place = (hash.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 60) as usize;
        let known = match scratch.cies.get_mut(place).ok_or(End::BadTable)? {
            Some(known) if key.0.is_some() && known.key == key => known,
            place => {
                let cie = Cie::read(reader, position, self.dialect)?;

                scratch.machine.start(reader, &cie)?;
                let initial = (scratch.machine.is_at_entry(&cie))
                    .then(|| common::initial(&cie))
                    .flatten();

                place.insert(KnownCie { key, cie, initial })
            }
        };
        let fde = Fde::read(reader, &head, known.cie.layout)?;

        if fde.code.is_empty() {
            return Ok(Outcome::Empty(head.body.end));
        }
        if !rows.limit_to_function(&fde.code) {
            return Ok(Outcome::Elsewhere);
        }
        if let Some(initial) = known.initial {
            if scratch.common.compile(reader, initial, &fde, rows)? {
                return Ok(Outcome::Compiled);
            }
        }
        let (machine, cie) = (&mut scratch.machine, &known.cie);
        let ran = machine.run_to(reader, cie, &fde, rows.wanted());
        let to_address = rows.to_offset.wrapping_neg();

        rows.limit(&machine.code);
        Ok(Outcome::Kept(ran.and_then(|()| {
            kept::keep(reader, (cie, &machine.row), to_address, &mut rows.long)
        })))
    }

    /// Calls `visit` with the position and the head of each FDE, and the position of its CIE.
    fn for_each_fde(
        &self,
        (source, window): (&mut dyn Source, &mut Window),
        mut visit: impl FnMut(&mut Reader<'_>, u32, &Head, u64) -> Result<(), End>,
    ) -> Result<(), End> {
        let reader = &mut Reader::new(source, &self.region, window);
        let mut position = 0;

        reader.read_ahead = WINDOW;
        for _ in 0..MAX_ENTRIES {
            let Some(head) = unless_damaged(Head::read(reader, position, self.dialect))? else {
                return Ok(());
            };
            if let Some(cie) = head.cie {
                visit(reader, narrow(position)?, &head, cie)?;
            }
            position = head.body.end;
        }
        Err(End::Budget)
    }
}

impl index::Section for Section {
    fn needs_index(&self) -> bool {
        self.header.is_none()
    }

    fn count(&self, source: &mut dyn Source, window: &mut Window) -> Result<usize, End> {
        let mut count = 0usize;

        self.for_each_fde((source, window), |_, _, _, _| {
            count = count.wrapping_add(1);
            Ok(())
        })?;
        Ok(count)
    }

    fn scan(
        &self,
        source: &mut dyn Source,
        window: &mut Window,
        visit: &mut Visit<'_>,
    ) -> Result<(), End> {
        let method = self.dialect.method;
        // The last two CIEs, by their positions. C++ alternates between two.
        let [mut last, mut other] = [(u64::MAX, None); 2];

        self.for_each_fde((source, window), |reader, entry, head, cie| {
            if last.0 != cie {
                (last, other) = (other, last);
            }
            if last.0 != cie {
                let layout = Cie::read(reader, cie, self.dialect).map(|it| it.layout);
                last = (cie, unless_damaged(layout)?);
            }
            let Some(layout) = last.1 else {
                return Ok(());
            };

            match unless_damaged(Fde::read(reader, head, layout))? {
                // `.debug_frame` keeps the entries of functions that the linker has dropped, at zero.
                Some(Fde { code, .. }) if code.start != 0 || method == Method::EhFrame => {
                    visit(&Function {
                        code,
                        entry,
                        method,
                        header: 0,
                    })
                }
                _ => Ok(()),
            }
        })
    }
}
