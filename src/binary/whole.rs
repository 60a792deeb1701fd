// SPDX-License-Identifier: GPL-2.0

//! Compiles all of a file, a few pages at a time, before any walk needs them.

use crate::binary::cache::Handle;
use crate::binary::compile::Compilation;
use crate::binary::load::OpenFile;
use crate::binary::object::Binary;
use crate::binary::table::{Table, PAGE};
use crate::sys::atomic::Ordering::Relaxed;
use crate::sys::sync::rcu_read_lock;
use crate::walk::trace::End;

impl Binary {
    /// The offset of the first code that is yet to be compiled, if there is any.
    pub fn uncompiled(&self) -> Option<u64> {
        let done = self.compiled_to.load(Relaxed);

        (self.tables.code().filter(|code| code.end.0 > done))
            .map(|code| code.start.0.max(done))
            .min()
    }
}

impl<F: OpenFile> Compilation<'_, F> {
    fn can_take_more(&self) -> bool {
        Handle::of(self.binary).is_some()
            && (self.binary.table.get(&rcu_read_lock())).is_none_or(Table::can_grow)
    }

    /// Goes on from where the last call has stopped, and tells whether the table is whole.
    ///
    /// After each page it asks whether to `go_on`. With no free room it fails with
    /// [`End::NoMemory`], and where another try may do better, with [`End::Budget`].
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
        while let Some(offset) = self.binary.uncompiled() {
            // Room that a table has to spare may have been won by eviction, and is for walks.
            let user = self.file.user().unwrap_or(0);
            if !self.cache.has_free_room(user, self.binary.priority()) || !self.can_take_more() {
                return Err(End::NoMemory);
            }
            if !self.page(offset)? {
                return Err(End::Budget);
            }
            let next = (offset | (PAGE - 1)).saturating_add(1);

            self.binary.compiled_to.store(next, Relaxed);
            if !go_on() {
                return Ok(false);
            }
        }
        self.shrink_to_fit();
        Ok(true)
    }
}
