// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `.eh_frame`: finds a function's entry, through `.eh_frame_hdr` or an index.

mod entry;
mod expression;
mod program;
mod row;
mod value;

use crate::walk::rule::Rule;
use crate::walk::source::Source;
use crate::walk::tables::index::Index;
use crate::walk::tables::reader::{narrow, Array, Reader, Region};
use crate::walk::tables::{elf, unless_damaged, Caller, Function, Place};
use crate::walk::trace::End;

use entry::{Cie, Encoding, Fde, Head};
use expression::Operands;
use program::Machine;
use row::Current;

pub(super) use row::LiveFrame;

pub(super) struct Scratch {
    machine: Machine,
    stack: Operands,
}

impl Scratch {
    pub(super) const fn new() -> Self {
        Self {
            machine: Machine::new(),
            stack: Operands::new(),
        }
    }
}

/// The sorted table of `.eh_frame_hdr`: pairs of a function's address and its entry's.
#[derive(Clone, Copy, Debug)]
struct Sorted {
    region: Region,
    pairs: Array,
}

impl Sorted {
    /// Reads the header: where `.eh_frame` is, and the table if it has one that can be searched.
    #[inline(never)]
    fn open(source: &mut dyn Source, region: Region) -> Result<(u64, Option<Self>), End> {
        let mut reader = Reader::new(source, region);
        let [1, pointer, count, pairs] = reader.bytes()? else {
            return Err(End::BadTable);
        };
        let eh_frame = Encoding(pointer).pointer(&mut reader)?;
        let stride = match Encoding(pairs) {
            _ if Encoding(count) == Encoding::OMITTED => return Ok((eh_frame, None)),
            Encoding::FROM_HEADER_4 => 8,
            Encoding::FROM_HEADER_8 => 16,
            _ => return Ok((eh_frame, None)),
        };
        let pairs = Array {
            count: narrow(Encoding(count).number(&mut reader)?)?,
            start: reader.position(),
            stride,
        };

        Ok((eh_frame, Some(Self { region, pairs })))
    }

    /// Decodes the address that `bytes` start with.
    #[inline(always)]
    fn address(&self, bytes: u64) -> u64 {
        let distance = match self.pairs.stride {
            8 => (bytes as i32).into(),
            _ => bytes as i64,
        };

        self.region.address.wrapping_add_signed(distance)
    }

    /// The address of the entry of the last function that starts at or before `place`, leaving
    /// out the `skip` nearest.
    #[inline(never)]
    fn find(
        &self,
        source: &mut dyn Source,
        place: &Place,
        skip: usize,
    ) -> Result<Option<u64>, End> {
        let mut reader = Reader::new(source, self.region);
        let below = reader.search(self.pairs, place, |_, bytes| self.address(bytes))?;
        let Some(pair) = self.pairs.candidates(below).nth(skip) else {
            return Ok(None);
        };

        reader.seek(pair.wrapping_add(u64::from(self.pairs.stride / 2)));
        Ok(Some(self.address(reader.unsigned(self.pairs.stride / 2)?)))
    }
}

/// What one entry says of an address.
enum Outcome<T> {
    /// The entry has a row for it, and this was made of the row.
    Row(Result<T, End>),
    Elsewhere,
    /// The entry covers nothing, and may hide one that starts at the same address. The entry after
    /// it is at this position.
    Empty(u64),
}

/// An `.eh_frame` section. Its region may run on to the end of its segment.
#[derive(Clone, Copy, Debug)]
pub(super) struct Section {
    region: Region,
    sorted: Option<Sorted>,
}

impl Section {
    pub(super) fn open(
        source: &mut dyn Source,
        file: &elf::File,
        found: &elf::Found,
    ) -> Result<Option<Self>, End> {
        let by_header = found.eh_frame_hdr.ok_or(End::BadTable).and_then(|header| {
            let (address, sorted) = Sorted::open(source, header)?;
            let region = file.loaded_at(source, address)?;

            Ok(Self { region, sorted })
        });
        let by_section = found.eh_frame.map(|region| Self {
            region,
            sorted: None,
        });

        Ok(unless_damaged(by_header)?.or(by_section))
    }

    pub(super) fn needs_index(&self) -> bool {
        self.sorted.is_none()
    }

    #[inline(never)]
    pub(super) fn scan(
        &self,
        source: &mut dyn Source,
        visit: &mut dyn FnMut(Function) -> Result<(), End>,
    ) -> Result<(), End> {
        let mut reader = Reader::new(source, self.region);
        let mut last_cie = None;
        let mut position = 0;

        // Each entry has a length, so this ends with the section.
        while let Some(head) = unless_damaged(Head::read(&mut reader, position))? {
            let entry = narrow(position)?;

            position = head.body.end;
            let Some(wanted) = head.cie else {
                continue;
            };
            if !matches!(last_cie, Some((at, _)) if at == wanted) {
                last_cie = Some((wanted, unless_damaged(Cie::read(&mut reader, wanted))?));
            }
            let Some((_, Some(cie))) = &last_cie else {
                continue;
            };
            if let Some(fde) = unless_damaged(Fde::read(&mut reader, &head, cie))? {
                visit(Function {
                    code: fde.code,
                    entry,
                    header: None,
                })?;
            }
        }
        Ok(())
    }

    pub(super) fn rule(
        &self,
        source: &mut dyn Source,
        index: Index<'_>,
        scratch: &mut Scratch,
        place: &Place,
    ) -> Result<Option<Rule>, End> {
        self.with_row(source, index, scratch, place, |row| row.rule(place))
    }

    pub(super) fn evaluate(
        &self,
        source: &mut dyn Source,
        index: Index<'_>,
        scratch: &mut Scratch,
        frame: &mut LiveFrame<'_>,
    ) -> Result<Option<Caller>, End> {
        self.with_row(source, index, scratch, frame.place, |row| {
            row.evaluate(frame)
        })
    }

    /// Works out the row for `place`, and hands it to `use_row`.
    fn with_row<T>(
        &self,
        source: &mut dyn Source,
        index: Index<'_>,
        scratch: &mut Scratch,
        place: &Place,
        mut use_row: impl FnMut(&mut Current<'_, '_>) -> Result<T, End>,
    ) -> Result<Option<T>, End> {
        let address = place.instruction();

        // There are only so many candidates.
        for skip in 0.. {
            let position = match &self.sorted {
                Some(sorted) => sorted
                    .find(source, place, skip)?
                    .map(|entry| entry.wrapping_sub(self.region.address)),
                None if skip == 0 => index.find(address).map(|found| found.entry.into()),
                None => None,
            };
            let Some(position) = position else {
                break;
            };

            let mut run = |at| self.run_entry(source, scratch, at, address, &mut use_row);
            let following = match run(position)? {
                Outcome::Row(result) => return result.map(Some),
                Outcome::Elsewhere => break,
                Outcome::Empty(following) => following,
            };

            // Of the functions at one address, lld lists the first alone.
            if let Some(Outcome::Row(result)) = unless_damaged(run(following))? {
                return result.map(Some);
            }
        }
        Ok(None)
    }

    #[inline(never)]
    fn run_entry<T>(
        &self,
        source: &mut dyn Source,
        Scratch { machine, stack }: &mut Scratch,
        position: u64,
        address: u64,
        use_row: &mut impl FnMut(&mut Current<'_, '_>) -> Result<T, End>,
    ) -> Result<Outcome<T>, End> {
        let reader = &mut Reader::new(source, self.region);
        let head = Head::read(reader, position)?;
        let cie = Cie::read(reader, head.cie.ok_or(End::BadTable)?)?;

        // Now, while the CIE is in the reader's window.
        machine.start(reader, &cie)?;

        let fde = Fde::read(reader, &head, &cie)?;
        if fde.code.is_empty() {
            return Ok(Outcome::Empty(head.body.end));
        }
        if !fde.code.contains(&address) {
            return Ok(Outcome::Elsewhere);
        }

        machine.advance(reader, &cie, &fde, address)?;
        Ok(Outcome::Row(use_row(&mut Current {
            state: &machine.row,
            signal: cie.signal,
            reader,
            stack,
        })))
    }
}
