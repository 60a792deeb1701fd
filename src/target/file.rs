// SPDX-License-Identifier: GPL-2.0

//! The bytes of code and tables, as the parsers read them.
//!
//! Tables are read from the file and never from the process, which can rewrite its own copy.

use core::sync::atomic::Ordering::Relaxed;

use kernel::mm::MmWithUser;
use kernel::sync::Arc;

use crate::binary::cache::{self, Entries, Index, Object};
use crate::binary::failures::{self, Job, Obstacle};
use crate::target::area::{Code, Contents};
use crate::target::budget::Budget;
use crate::target::pages::{FilePages, UserPages};
use crate::walk::machine::{Address, Position};
use crate::walk::rule::Rule;
use crate::walk::source::{FileOffset, Source};
use crate::walk::tables::{Scratch, Tables};
use crate::walk::trace::End;

/// Work that fails after fewer reads than these is cheap enough to do again.
const DEAR_READS: usize = 32;

/// The mapping that a walk reads from, if any, and the pages that it holds of its file.
pub(crate) struct Open<'a> {
    code: Option<Code>,
    pages: &'a mut FilePages,
}

impl<'a> Open<'a> {
    /// `pages` holds none.
    #[inline(always)]
    pub(crate) fn new(pages: &'a mut FilePages) -> Self {
        Self { code: None, pages }
    }

    /// Turns to the executable mapping that holds `address`.
    pub(crate) fn at<'b, 'c>(
        &'b mut self,
        mm: &MmWithUser,
        address: Address,
        budget: &'b mut Budget<'c>,
    ) -> Result<Option<Bytes<'b, 'c>>, End> {
        if !self.code.as_ref().is_some_and(|it| it.contains(address)) {
            self.pages.clear();
            self.code = Code::at(mm, address, budget)?;
        }
        Ok(self.code.as_mut().map(|code| Bytes {
            code,
            pages: self.pages,
            budget,
            failure: None,
            failed_at: FileOffset(0),
        }))
    }
}

impl Drop for Open<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.code.is_some() {
            self.pages.clear();
        }
    }
}

/// A mapping's file, for the readers of tables.
pub(crate) struct Bytes<'a, 'b> {
    pub(crate) code: &'a mut Code,
    pages: &'a mut FilePages,
    budget: &'a mut Budget<'b>,
    /// Why a read of bytes that the file has failed. What was made of that must not be cached.
    pub(crate) failure: Option<End>,
    /// The last byte that this read wanted.
    failed_at: FileOffset,
}

impl Bytes<'_, '_> {
    /// What the file's headers say: from the cache, or parsed now.
    pub(crate) fn object(&mut self) -> Result<Arc<Object>, End> {
        let known = self.code.object.take();
        let object = match known.or_else(|| cache::find(&self.code.identity)) {
            Some(object) => object,
            None => self.parse()?,
        };

        Ok(self.code.object.insert(object).clone())
    }

    #[cold]
    #[inline(never)]
    fn parse(&mut self) -> Result<Arc<Object>, End> {
        let tables = Tables::parse(self)?;
        let index = match tables.needs_index() {
            true => {
                let swapped = self.budget.begin_indexing()?;
                let index = self.index(&tables);
                if swapped {
                    self.budget.swap_budgets();
                }
                index?
            }
            false => Ok(Entries::default()),
        };
        if self.failure.take().is_some() || !self.code.is_unchanged() {
            self.code.identity.stamp = 0;
        }

        let (identity, gfp) = (&self.code.identity, self.budget.gfp());
        let object = Arc::new(Object::new(identity, tables, index), gfp);
        let object = object.map_err(|_| End::NoMemory)?;
        Ok(cache::share(identity, object, gfp))
    }

    /// Fails if another try could do better. A fault of the file's own is kept as its index.
    fn index(&mut self, tables: &Tables) -> Result<Index, End> {
        self.check_obstacle(Job::Index)?;

        let budget = self.budget.budget();
        let len = match tables.index_len(self) {
            Ok(len) => len,
            Err(end) => return self.scan_failed(budget, end),
        };
        let no_room = |code: &Code| failures::remember(code, Job::Index, Obstacle::Room(len));

        let (mut room, mut index) = self.room(len).inspect_err(|_| no_room(self.code))?;
        let used = match tables.build_index(self, &mut room.array) {
            Ok(used) => used,
            Err(end) => return self.scan_failed(budget, end),
        };

        index.array.truncate(used);
        for (to, from) in index.array.iter_mut().zip(&room.array) {
            *to = *from;
        }
        Ok(Ok(index))
    }

    /// Room to sort an index in `len` entries, and for the result, which takes half as many.
    fn room(&mut self, len: usize) -> Result<(Entries, Entries), End> {
        let gfp = self.budget.gfp();

        if Object::bytes_with(len / 2) > cache::room() {
            return Err(End::Budget);
        }
        Ok((Entries::new(len, gfp)?, Entries::new(len / 2, gfp)?))
    }

    fn scan_failed(&mut self, budget: usize, end: End) -> Result<Index, End> {
        self.note_failure(Job::Index, budget, end);
        self.failure.map_or(Ok(Err(end)), Err)
    }

    /// The rule that the tables of `object`, which is this file's, have for a frame.
    #[inline(always)]
    pub(crate) fn rule(
        &mut self,
        object: &Object,
        scratch: &mut Scratch,
        offset: FileOffset,
        position: Position,
    ) -> Result<Option<Rule>, End> {
        let (job, budget) = (Job::Rule(offset, position), self.budget.budget());

        if object.has_failed.load(Relaxed) {
            self.check_obstacle(job)?;
        }
        let rule = (object.tables).rule(self, object.index()?, scratch, offset, position);

        rule.inspect_err(|&end| {
            if self.note_failure(job, budget, end) {
                object.has_failed.store(true, Relaxed);
            }
        })
    }

    /// Fails if what stopped `job` before would stop it now.
    #[cold]
    #[inline(never)]
    fn check_obstacle(&mut self, job: Job) -> Result<(), End> {
        match failures::find(self.code, job) {
            Some(Obstacle::Contents(end)) => Err(end),
            Some(Obstacle::Budget(reads)) if self.budget.budget() <= reads => Err(End::Budget),
            Some(Obstacle::Page(offset)) => self.read(offset, &mut [0]),
            Some(Obstacle::Room(len)) => self.room(len).map(drop),
            _ => Ok(()),
        }
    }

    /// Remembers that `job`, begun with `budget`, has failed. Tells whether that was worth it.
    #[cold]
    #[inline(never)]
    fn note_failure(&self, job: Job, budget: usize, end: End) -> bool {
        let dear = budget.saturating_sub(self.budget.budget()) >= DEAR_READS;
        let obstacle = match self.failure {
            None => Obstacle::Contents(end),
            // Walks arrive with slightly different budgets, which is no reason to try again.
            Some(End::Budget) => Obstacle::Budget(budget.saturating_add(budget / 8)),
            Some(_) => Obstacle::Page(self.failed_at),
        };

        if dear {
            failures::remember(self.code, job, obstacle);
        }
        dear
    }
}

impl Source for Bytes<'_, '_> {
    fn size(&self) -> u64 {
        self.code.identity.size
    }

    #[inline(never)]
    fn read(&mut self, offset: FileOffset, buffer: &mut [u8]) -> Result<(), End> {
        let end = offset.0.checked_add(buffer.len() as u64);
        let end = (end.filter(|&end| end <= self.size())).ok_or(End::Unreadable)?;

        let result = match (self.budget.spend(1), &self.code.contents) {
            (Err(end), _) => Err(end),
            (_, Contents::File(file)) => self.pages.read(file, offset.0, buffer, self.budget),
            (_, Contents::Image(image)) => (image.get(offset.0 as usize..end as usize))
                .map(|bytes| buffer.copy_from_slice(bytes))
                .ok_or(End::Unreadable),
            (_, Contents::None) => Err(End::Unreadable),
        };
        result.inspect_err(|&why| {
            (self.failure, self.failed_at) = (Some(why), FileOffset(end.saturating_sub(1)));
        })
    }
}

/// The bytes of a mapping that has no file, counted from its start.
pub(crate) struct Generated<'a, 'b> {
    pub(crate) start: Address,
    pub(crate) len: u64,
    pub(crate) memory: UserPages<'a>,
    pub(crate) budget: &'a mut Budget<'b>,
}

impl Source for Generated<'_, '_> {
    fn size(&self) -> u64 {
        self.len
    }

    fn read(&mut self, offset: FileOffset, buffer: &mut [u8]) -> Result<(), End> {
        let address = Address(self.start.0.wrapping_add(offset.0));

        self.budget.spend(1)?;
        self.memory.read(address, buffer, self.budget)
    }
}
