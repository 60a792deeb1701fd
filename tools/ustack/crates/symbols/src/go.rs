// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The table that Go's runtime prints its own stacks from, which stripping leaves in place.
//!
//! It has each function's name, lines and inlined calls. This reads the layouts of Go 1.18 and
//! later. The names in backquotes are those of `runtime/symtab.go`.

use object::elf::PF_W;
use object::{Object, ObjectSegment, RelocationFlags, SegmentFlags};
use rustc_hash::FxHashMap;

use super::elf::Elf;
use super::Symbol;
use ustack_profile::text;
use ustack_profile::Function;

const MAX_INLINE_DEPTH: usize = 128;
const MAX_NAME: usize = 1 << 16;
/// More rows than the largest function has.
const MAX_ROWS: usize = 1 << 18;
/// How much of a file's data is searched for `moduledata`.
const MAX_SEARCHED: usize = 1 << 28;

/// The fields of `_func`, by their offsets.
const NAME: usize = 4;
const FILES: usize = 20;
const LINES: usize = 24;
const PCDATA_COUNT: usize = 28;
const UNIT: usize = 32;
/// `PCDATA_InlTreeIndex` and `FUNCDATA_InlTree`.
const INLINE_INDEX: usize = 2;
const INLINE_TREE: usize = 3;

/// The fields of `moduledata`, by their numbers in words.
const TEXT: u64 = 22;
/// `gofunc` moves from release to release, so it is recognised by what it points to.
const FUNCDATA: std::ops::Range<u64> = 38..52;

/// What differs between versions of the table.
#[derive(Clone, Copy)]
struct Layout {
    /// Of `_func`. The number of its `funcdata` is the last byte.
    function_size: usize,
    /// Of `inlinedCall`.
    call_size: usize,
    /// Its `nameOff`, which `parentPc` follows.
    call_name: usize,
}

impl Layout {
    fn of(magic: usize) -> Option<Self> {
        let (function_size, call_size, call_name) = match magic {
            0xffff_fff0 => (40, 20, 12),
            0xffff_fff1 => (44, 16, 4),
            _ => return None,
        };

        Some(Self {
            function_size,
            call_size,
            call_name,
        })
    }
}

fn u32_at(bytes: &[u8], at: usize) -> Option<usize> {
    Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?) as usize)
}

fn string_at(bytes: &[u8], at: usize) -> Option<&[u8]> {
    let rest = bytes.get(at..)?;

    Some(text::until_zero(&rest[..rest.len().min(MAX_NAME)])).filter(|name| !name.is_empty())
}

fn varint(bytes: &mut &[u8]) -> Option<u32> {
    let last = bytes.iter().take(5).position(|byte| byte & 0x80 == 0)?;
    let digits;
    (digits, *bytes) = bytes.split_at(last + 1);

    Some((digits.iter().rev()).fold(0, |sum, byte| (sum << 7) | u32::from(byte & 0x7f)))
}

/// A file's data as it is once loaded at the addresses that it was linked for.
struct Memory<'a, 'b> {
    elf: &'b Elf<'a>,
    word_size: usize,
    /// Some linkers leave a pointer 0 in the file, and only its relocation has the value.
    relocated: FxHashMap<u64, u64>,
}

impl<'a, 'b> Memory<'a, 'b> {
    fn new(elf: &'b Elf<'a>) -> Self {
        let relative = RelocationFlags::Elf {
            r_type: crate::arch::RELATIVE_RELOCATION,
        };
        let relocations = elf.0.dynamic_relocations().into_iter().flatten();

        Self {
            elf,
            word_size: if elf.0.is_64() { 8 } else { 4 },
            relocated: relocations
                .filter(|(_, it)| it.flags() == relative && !it.has_implicit_addend())
                .map(|(address, it)| (address, it.addend() as u64))
                .collect(),
        }
    }

    fn word(&self, base: u64, number: u64) -> Option<u64> {
        let address = base.checked_add(number * self.word_size as u64)?;
        let in_file = || {
            let bytes = self.elf.bytes_at(address)?.get(..self.word_size)?;
            Some((bytes.iter().rev()).fold(0, |sum, &byte| (sum << 8) | u64::from(byte)))
        };

        self.relocated.get(&address).copied().or_else(in_file)
    }

    /// The addresses that look like a `moduledata`: a pointer, and then five full slices.
    fn candidates(&self) -> impl Iterator<Item = u64> + '_ {
        let size = self.word_size;
        let is_full = move |words: &[u8], slice: usize| {
            let (length, capacity) = words[(slice * 3 + 2) * size..][..2 * size].split_at(size);
            length == capacity && length.iter().any(|&byte| byte != 0)
        };
        let writable = self.elf.0.segments().filter(
            |segment| matches!(segment.flags(), SegmentFlags::Elf { p_flags } if p_flags & PF_W != 0),
        );

        writable
            .flat_map(move |segment| {
                let (start, data) = (segment.address(), segment.data().unwrap_or_default());
                let all = data.windows(16 * size).zip(0u64..);
                let aligned = all.skip(start.wrapping_neg() as usize % size).step_by(size);
                aligned.map(move |(words, at)| (words, start.wrapping_add(at)))
            })
            .take(MAX_SEARCHED / size)
            .filter(move |(words, _)| (0..5).all(|slice| is_full(words, slice)))
            .map(|(_, address)| address)
    }
}

/// One function of the table.
struct Entry<'a> {
    start: u64,
    size: u64,
    /// Its `_func`, and all that follows.
    record: &'a [u8],
}

pub struct Table<'a> {
    layout: Layout,
    /// The address that functions' offsets count from.
    text: u64,
    /// `minLC`: the bytes that a step in a function's rows counts as.
    quantum: u64,
    count: usize,
    names: &'a [u8],
    units: &'a [u8],
    files: &'a [u8],
    rows: &'a [u8],
    functions: &'a [u8],
    /// Where the trees of inlined calls are. It is empty if that was not found.
    funcdata: &'a [u8],
}

impl<'a> Table<'a> {
    /// The table has no section of its own in every kind of link, so `moduledata` leads to it.
    pub fn find(elf: &Elf<'a>) -> Option<Self> {
        /// Other data seldom has that shape.
        const MAX_TRIED: usize = 1000;

        let memory = elf.is_go().then(|| Memory::new(elf))?;
        let mut candidates = memory.candidates().take(MAX_TRIED);
        let (mut table, module) = candidates.find_map(|it| Some((Self::of(&memory, it)?, it)))?;

        let pointers = FUNCDATA.filter_map(|field| elf.bytes_at(memory.word(module, field)?));
        let funcdata = pointers.into_iter().find(|data| table.has_trees_in(data));
        table.funcdata = funcdata.unwrap_or_default();
        Some(table)
    }

    fn of(memory: &Memory<'a, '_>, module: u64) -> Option<Self> {
        let header = memory.word(module, 0)?;
        let start = memory.elf.bytes_at(header)?;
        let layout = Layout::of(u32_at(start, 0)?)?;
        let slice = |number: u64| {
            let bytes = memory.elf.bytes_at(memory.word(module, 1 + number * 3)?)?;
            bytes.get(..memory.word(module, 2 + number * 3)? as usize)
        };
        let functions = slice(4)?;
        let count = memory.word(header.checked_add(8)?, 0)? as usize;

        Some(Self {
            layout,
            text: memory.word(module, TEXT)?,
            quantum: (*start.get(6)?).into(),
            count: (count < functions.len() / 8).then_some(count)?,
            names: slice(0)?,
            units: slice(1)?,
            files: slice(2)?,
            rows: slice(3)?,
            functions,
            funcdata: &[],
        })
    }

    fn entry(&self, index: usize) -> Option<Entry<'a>> {
        let field = |number: usize| u32_at(self.functions, index * 8 + number * 4);

        Some(Entry {
            start: self.text.checked_add(field(0)? as u64)?,
            size: field(2)?.checked_sub(field(0)?)? as u64,
            record: self.functions.get(field(1)?..)?,
        })
    }

    fn around(&self, address: u64) -> Option<Entry<'a>> {
        let (mut low, mut high) = (0, self.count);
        while high - low > 1 {
            let middle = low + (high - low) / 2;
            if self.entry(middle)?.start <= address {
                low = middle;
            } else {
                high = middle;
            }
        }
        self.entry(low)
            .filter(|entry| address.wrapping_sub(entry.start) < entry.size)
    }

    /// A function's table of values: where in the function each ends, and the value.
    fn rows(&self, table: Option<usize>) -> impl Iterator<Item = (u64, i32)> + 'a {
        let bytes = table
            .filter(|&at| at != 0)
            .and_then(|at| self.rows.get(at..));
        let (mut bytes, mut end, mut value) = (bytes.unwrap_or_default(), 0, -1i32);
        let quantum = self.quantum;
        let next = move || {
            let step = varint(&mut bytes).filter(|&step| step != 0 || end == 0)?;
            value = value.wrapping_add((step >> 1) as i32 ^ -((step & 1) as i32));
            end += u64::from(varint(&mut bytes)?) * quantum;
            Some((end, value))
        };

        std::iter::from_fn(next).take(MAX_ROWS)
    }

    fn value(&self, table: Option<usize>, within: u64) -> Option<usize> {
        let (_, value) = self.rows(table).find(|&(end, _)| within < end)?;

        value.try_into().ok()
    }

    /// The table that gives the innermost inlined call, and the offset of the tree of calls.
    fn inlining(&self, entry: &Entry) -> Option<(usize, usize)> {
        let size = self.layout.function_size;
        let tables = u32_at(entry.record, PCDATA_COUNT).filter(|&count| count > INLINE_INDEX)?;
        let has_tree = usize::from(*entry.record.get(size - 1)?) > INLINE_TREE;
        let tree = u32_at(entry.record, size + (tables + INLINE_TREE) * 4)?;

        (has_tree && tree != u32::MAX as usize)
            .then_some((u32_at(entry.record, size + INLINE_INDEX * 4)?, tree))
    }

    /// The offset of an inlined function's name, and the place in `entry` that stands for its call.
    fn call(&self, entry: &Entry, tree: &[u8], index: usize) -> Option<(usize, u64)> {
        let at = index * self.layout.call_size + self.layout.call_name;
        let (name, caller) = (u32_at(tree, at)?, u32_at(tree, at + 4)? as u64);
        let begins_name = name == 0 || *self.names.get(name - 1)? == 0;

        (begins_name && caller < entry.size).then_some((name, caller))
    }

    /// Whether the first trees of inlined calls make sense if their offsets count from `data`.
    fn has_trees_in(&self, data: &[u8]) -> bool {
        const CHECKED: usize = 16;

        let entries = (0..self.count).filter_map(|index| self.entry(index));
        let trees = entries.filter_map(|entry| Some((self.inlining(&entry)?.1, entry)));
        let call = |(tree, entry): (usize, Entry)| self.call(&entry, data.get(tree..)?, 0);
        let calls: Option<Vec<_>> = trees.take(CHECKED).map(call).collect();

        // Zeros would pass for calls of the first function.
        calls.is_some_and(|calls| calls.iter().any(|&(name, _)| name != 0))
    }

    fn source(&self, entry: &Entry, within: u64) -> Option<(String, u32)> {
        let value = |field| self.value(u32_at(entry.record, field), within);
        let file = u32_at(
            self.units,
            (u32_at(entry.record, UNIT)? + value(FILES)?) * 4,
        )?;

        Some((
            text::printable(string_at(self.files, file)?),
            value(LINES)? as u32,
        ))
    }

    /// The functions at `address`, innermost first.
    pub fn functions(&self, address: u64) -> Option<Vec<Function>> {
        let entry = self.around(address)?;
        let function = |name, within| {
            Some(Function {
                name: text::printable(string_at(self.names, name)?),
                source: self.source(&entry, within),
            })
        };
        let mut within = address - entry.start;
        let mut functions = Vec::new();

        // C code that Go's own linker has linked in has no lines here, but may have some in DWARF.
        self.value(u32_at(entry.record, LINES), within)?;
        if let Some((indexes, tree)) = self.inlining(&entry) {
            while let Some(index) = self.value(Some(indexes), within) {
                let tree = self.funcdata.get(tree..);
                let call = tree.and_then(|tree| self.call(&entry, tree, index));
                let Some((name, caller)) = call.filter(|_| functions.len() < MAX_INLINE_DEPTH)
                else {
                    // The line is that of an inlined function, which has no name.
                    let outermost = function(u32_at(entry.record, NAME)?, within)?;
                    return Some(vec![Function::named(outermost.name)]);
                };
                functions.push(function(name, within)?);
                within = caller;
            }
        }
        functions.push(function(u32_at(entry.record, NAME)?, within)?);
        Some(functions)
    }

    /// The functions, as a symbol table would list them.
    pub fn symbols(&self) -> impl Iterator<Item = Symbol<'a>> + '_ {
        (0..self.count).filter_map(|index| {
            let entry = self.entry(index)?;
            let name = string_at(self.names, u32_at(entry.record, NAME)?)?;

            Some(Symbol::function(entry.start, entry.size, name))
        })
    }
}
