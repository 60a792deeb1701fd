// SPDX-License-Identifier: GPL-2.0

//! Compiles all of a file, a few pages at a time, before any walk needs them.

use core::ops::Range;

use crate::binary::cache::Handle;
use crate::binary::compile::{Compilation, Writer};
use crate::binary::load::OpenFile;
use crate::binary::object::Binary;
use crate::binary::table::{Table, PAGE};
use crate::sys::atomic::Ordering::Relaxed;
use crate::sys::sync::rcu_read_lock;
use crate::walk::source::FileOffset;
use crate::walk::tables::Tables;
use crate::walk::trace::End;

impl Binary {
    /// The first segment that is not yet compiled to its end.
    fn next_segment(&self) -> Option<Range<FileOffset>> {
        let done = FileOffset(self.compiled_to.load(Relaxed));

        (self.tables.code().filter(|code| code.end > done)).min_by_key(|code| code.start)
    }

    /// The offset of the first code that is yet to be compiled, if there is any.
    pub fn uncompiled(&self) -> Option<u64> {
        let FileOffset(start) = self.next_segment()?.start;

        Some(start.max(self.compiled_to.load(Relaxed)))
    }
}

impl<F: OpenFile> Compilation<'_, F> {
    /// Whether the cache has room for more of this file, at `offset`.
    fn has_room(&self, offset: u64) -> bool {
        let can_grow = |table: &Table| table.part(offset).is_none_or(|part| part.can_grow());

        // Room that a table has to spare may have been won by eviction, and is for walks.
        self.cache
            .has_free_room(self.file.user().unwrap_or(0), self.binary.priority())
            && Handle::of(self.binary).is_some()
            && (self.binary.table.get(&rcu_read_lock())).is_none_or(can_grow)
    }

    /// Goes on from where the last call has stopped, and returns whether the table is whole.
    ///
    /// It asks whether to `go_on` after each page or longer function. It fails with
    /// [`End::NoMemory`] if the cache is full, and with [`End::Budget`] if another try may do better.
    pub fn whole_file(&mut self, go_on: impl FnMut() -> bool) -> Result<bool, End> {
        let was_whole = self.binary.uncompiled().is_none();
        let result = self.compile_pages(go_on);
        let is_whole = self.binary.uncompiled().is_none();

        if (is_whole && !was_whole) || matches!(result, Err(End::NoMemory | End::Budget)) {
            self.binary.judge_frame_pointers();
        }
        result
    }

    fn compile_pages(&mut self, mut go_on: impl FnMut() -> bool) -> Result<bool, End> {
        let compiled_to = &self.binary.compiled_to;

        while let Some(segment) = self.binary.next_segment() {
            let text = Tables::text(self.file, &segment)?;
            let mut at = text.start.0.max(compiled_to.load(Relaxed));

            while at < text.end.0 {
                at = self.compile_page(at..text.end.0)?;
                // A walk that has restarted the table has also ended this work.
                at = at.max(compiled_to.fetch_max(at, Relaxed));
                if !go_on() {
                    return Ok(false);
                }
            }
            compiled_to.fetch_max(segment.end.0, Relaxed);
        }
        Ok(true)
    }

    /// Compiles the functions that start in the first page of `text`, and returns where they end.
    fn compile_page(&mut self, text: Range<u64>) -> Result<u64, End> {
        let part = Table::part_of(&self.binary.code(), text.start);
        let Some(part) = part.filter(|_| self.has_room(text.start)) else {
            return Err(End::NoMemory);
        };
        let end = text.end.min(part.end);
        let page = text.start..(text.start | (PAGE - 1)).saturating_add(1).min(end);
        let next = self.stretch::<true>(page, end)?;
        let next = next.ok_or(End::Budget)?;

        if next == end {
            if let Some(writer) = Writer::new(self.cache, self.binary, self.file) {
                writer.shrink_to_fit(self.file, text.start);
            }
        }
        Ok(next)
    }
}
