// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Which method unwinds each byte of a binary's code.

use std::collections::BTreeMap;
use std::ops::Range;

use object::{Object, ObjectSection, SectionKind};

use crate::walk::packed::Kind;
use crate::walk::source::{Bytes, FileOffset, Source};
use crate::walk::tables::{Compiler, IndexEntry, Scratch, Tables};
use crate::walk::trace::{End, Method};
use ustack_symbols::arch::{filler, sets_frame_pointer};
use ustack_symbols::elf::Elf;
use ustack_symbols::Symbols;

/// In the order that the module prefers them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cover {
    SFrame,
    EhFrame,
    DebugFrame,
    /// A table has an entry that the module cannot use.
    Damaged,
    FramePointer,
    Nothing,
}

/// A function, or some code between known ones.
pub struct Piece {
    pub cover: Cover,
    /// Where in the file.
    pub bytes: Range<u64>,
}

impl Piece {
    pub fn size(&self) -> u64 {
        self.bytes.end - self.bytes.start
    }
}

pub struct Coverage {
    pub pieces: Vec<Piece>,
    /// The module must index the tables before it can search them.
    pub needs_index: bool,
    /// Some of the tables could not be read at all.
    pub is_damaged: bool,
}

fn index(tables: &Tables, source: &mut Bytes) -> Result<Vec<IndexEntry>, End> {
    let mut index = vec![IndexEntry::default(); tables.index_len(source, &mut Default::default())?];
    let used = tables.build_index(source, &mut Default::default(), &mut index)?;

    index.truncate(used);
    Ok(index)
}

fn without_padding(mut code: &[u8]) -> &[u8] {
    while let Some(size) = filler(code) {
        code = &code[size..];
    }
    code
}

/// The executable sections. Segments have data in them too, so they are the second choice.
fn code_ranges(elf: &Elf, tables: &Tables, size: u64) -> Vec<Range<u64>> {
    let sections = elf.0.sections().filter(|s| s.kind() == SectionKind::Text);
    let mut ranges: Vec<_> = sections
        .filter_map(|section| section.file_range())
        .map(|(start, length)| start..start.saturating_add(length))
        .collect();

    // A debug file has the sections of code without their bytes, and may keep the segment.
    if elf.0.section_by_name(".text").is_none() && ranges.is_empty() {
        ranges.extend(tables.code().map(|range| range.start.0..range.end.0));
    }
    ranges.retain(|range| range.end <= size);
    ranges
}

/// What begins or ends at an offset.
#[derive(Default)]
struct Edge {
    code: i32,
    /// For each [`Cover`] that a table gives.
    tables: [i32; 4],
    is_symbol: bool,
}

impl Coverage {
    pub fn of(bytes: &[u8], elf: &Elf, symbols: &Symbols) -> Self {
        const BY_TABLES: [Cover; 4] = [
            Cover::SFrame,
            Cover::EhFrame,
            Cover::DebugFrame,
            Cover::Damaged,
        ];

        let source = &mut Bytes(bytes);
        let tables = Tables::parse(source).unwrap_or_default();
        let index = index(&tables, source);
        let mut functions = Vec::new();
        let scanned = tables.for_each_function(source, |method, range| {
            functions.push((method, range));
        });

        let mut edges: BTreeMap<u64, Edge> = BTreeMap::new();
        let (entries, scratch) = (index.as_deref().unwrap_or_default(), &mut Scratch::new());
        for (listed, Range { start, end }) in functions {
            // Rows build on each other, so the last is read only if all can be.
            let last = FileOffset(end.0.saturating_sub(1));
            let mut compiler = Compiler {
                tables: &tables,
                index: entries,
                source,
            };
            let found = compiler
                .rows(scratch, last)
                .ok()
                .flatten()
                .map(|rows| rows.rule());
            let cover =
                match found.filter(|rule| !matches!(rule.kind(), Kind::None | Kind::Damaged)) {
                    Some(rule) if (listed, rule.method()) == (Method::SFrame, Method::SFrame) => {
                        Cover::SFrame
                    }
                    Some(rule) if rule.method() == Method::DebugFrame => Cover::DebugFrame,
                    Some(_) => Cover::EhFrame,
                    None => Cover::Damaged,
                };
            edges.entry(start.0).or_default().tables[cover as usize] += 1;
            edges.entry(end.0).or_default().tables[cover as usize] -= 1;
        }
        for range in code_ranges(elf, &tables, source.size()) {
            edges.entry(range.start).or_default().code += 1;
            edges.entry(range.end).or_default().code -= 1;
        }
        for symbol in &symbols.all {
            if let Some(start) = elf.offset_of(symbol.address) {
                edges.entry(start).or_default().is_symbol = true;
                edges.entry(start.saturating_add(symbol.size)).or_default();
            }
        }

        let is_go = elf.is_go();
        let mut open = Edge::default();
        let mut pieces = Vec::new();
        for ((&start, edge), &end) in edges.iter().zip(edges.keys().skip(1)) {
            open.code += edge.code;
            (0..BY_TABLES.len()).for_each(|table| open.tables[table] += edge.tables[table]);
            let Some(code) = bytes
                .get(start as usize..end as usize)
                .filter(|_| open.code > 0)
            else {
                continue;
            };
            let (cover, size) = match open.tables.iter().position(|&count| count > 0) {
                Some(table) => (BY_TABLES[table], code.len()),
                None if is_go || (edge.is_symbol && sets_frame_pointer(code)) => {
                    (Cover::FramePointer, without_padding(code).len())
                }
                None => (Cover::Nothing, without_padding(code).len()),
            };
            if size > 0 {
                let bytes = end - size as u64..end;
                pieces.push(Piece { cover, bytes });
            }
        }

        Self {
            needs_index: tables.needs_index(),
            is_damaged: index.is_err() || scanned.is_err(),
            pieces,
        }
    }

    /// How many bytes of code have this cover.
    pub fn size(&self, cover: Cover) -> u64 {
        let pieces = self.pieces.iter().filter(|piece| piece.cover == cover);

        pieces.map(Piece::size).sum()
    }
}

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    use super::*;

    #[test]
    fn padding_is_not_code() {
        let padded = b"\x66\x2e\x0f\x1f\x84\0\0\0\0\0\x0f\x1f\x40\0\x90\xcc\xc3";

        assert_eq!(without_padding(padded), b"\xc3");
        assert_eq!(without_padding(b"\x0f\x1f\x84"), b"");
        assert_eq!(without_padding(b"\x66\x66"), b"\x66\x66");
    }
}
