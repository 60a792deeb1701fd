// SPDX-License-Identifier: GPL-2.0 OR MIT

//! SFrame, versions 1 to 3: finds a function's entry.
//!
//! GNU ld merges its inputs' tables into one and sorts it. lld and mold put them side by side as
//! the assembler wrote them, and such a section needs an index.

mod header;
mod rows;

use core::ops::Range;

use crate::walk::rows::Rows;
use crate::walk::source::Source;
use crate::walk::tables::index::{self, Function, Index, Visit, MAX_ENTRIES};
use crate::walk::tables::reader::{narrow, unless_damaged, Reader, Region, Window};
use crate::walk::tables::search::Search;
use crate::walk::trace::{End, Method};

use header::{Header, F_SORTED};

/// An `.sframe` section.
#[derive(Clone, Copy, Debug)]
pub(super) struct Section {
    region: Region,
    first: Header,
    /// Whether the first table is the only one, and sorted.
    searchable: bool,
}

impl Section {
    pub(super) fn open(reader: &mut Reader<'_>) -> Result<Self, End> {
        let first = Header::read(reader)?;

        Ok(Self {
            region: *reader.region,
            first,
            searchable: first.flags & F_SORTED != 0
                && unless_damaged({ first }.advance(reader))?.is_none(),
        })
    }

    /// Calls `visit` with each table's position and header.
    fn for_each_table(
        &self,
        (source, window): (&mut dyn Source, &mut Window),
        mut visit: impl FnMut(&mut Reader<'_>, u32, &Header) -> Result<(), End>,
    ) -> Result<(), End> {
        let reader = &mut Reader::new(source, &self.region, window);
        let (mut position, mut header) = (0, self.first);

        for _ in 0..MAX_ENTRIES {
            visit(reader, position, &header)?;
            match unless_damaged(header.advance(reader))? {
                Some(next) => position = next,
                None => return Ok(()),
            }
        }
        Err(End::Budget)
    }

    /// Adds the rows of the function that holds the wanted byte. See [`super::compile::settle`].
    #[inline(never)]
    pub(super) fn compile(
        &self,
        source: &mut dyn Source,
        index: &Index<'_>,
        (search, window): (&mut Search, &mut Window),
        rows: &mut Rows,
    ) -> Result<bool, End> {
        let reader = &mut Reader::new(source, &self.region, window);
        let mut header = self.first;
        let code = if self.searchable {
            self.search(reader, search, rows)?
        } else if let Some(function) = index.find(Method::SFrame, rows) {
            reader.seek(function.header.into());
            header = Header::read(reader)?;
            header.code(reader, function.entry.into())?
        } else {
            0..0
        };

        if !rows.limit_to_function(&code) {
            return Ok(false);
        }
        rows::compile(reader, &header, &code, rows).map(|()| true)
    }

    /// Reads the code of the last function that starts at or before the wanted byte.
    #[inline(never)]
    fn search(
        &self,
        reader: &mut Reader<'_>,
        search: &mut Search,
        rows: &mut Rows,
    ) -> Result<Range<u64>, End> {
        let header = &self.first;
        let (table, start) = ((Method::SFrame, header.functions), |a, b| {
            header.start(a, b)
        });
        let (below, around) = search.find(reader, table, rows.code(), rows.wanted(), start)?;

        rows.limit(&around);
        for position in header.functions.candidates(below) {
            match header.code(reader, position)? {
                code if code.is_empty() => {}
                code => return Ok(code),
            }
        }
        Ok(0..0)
    }
}

impl index::Section for Section {
    fn needs_index(&self) -> bool {
        !self.searchable
    }

    fn count(&self, source: &mut dyn Source, window: &mut Window) -> Result<usize, End> {
        let mut count = 0usize;

        self.for_each_table((source, window), |_, _, header| {
            count = count.saturating_add(header.functions.count as usize);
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
        self.for_each_table((source, window), |reader, position, header| {
            (0..header.functions.count).try_for_each(|number| {
                let entry = header.functions.entry(number);

                visit(&Function {
                    code: header.code(reader, entry)?,
                    entry: narrow(entry)?,
                    method: Method::SFrame,
                    header: position,
                })
            })
        })
    }
}
