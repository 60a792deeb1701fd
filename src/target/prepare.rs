// SPDX-License-Identifier: GPL-2.0

//! Compiles the code that a process has mapped, for walks that cannot do it themselves.
//!
//! The process is held only to find a file, and the file only until the slice's deadline.

use kernel::mm::{Mm, MmWithUser};
use kernel::prelude::*;

use crate::binary::cache::{Cache, Handle};
use crate::binary::compile::Compilation;
use crate::binary::frameless::FRAMELESS;
use crate::binary::load::load;
use crate::sys::alloc::{LargeBox, Template};
use crate::sys::mm::{self, Kind, Placement};
use crate::sys::time::Deadline;
use crate::target::atomic::Miss;
use crate::target::budget::{Budget, WaitPolicy};
use crate::target::file::{FileReader, OpenMapping};
use crate::target::file_pages::FilePages;
use crate::walk::long::LongRule;
use crate::walk::machine::Address;
use crate::walk::source::FileOffset;
use crate::walk::tables::Scratch;
use crate::walk::trace::End;

/// What came of a slice of work on a file.
pub(crate) struct Slice {
    pub(crate) placement: Placement,
    /// The file's binary, if that is in the cache.
    pub(crate) binary: Option<Handle>,
    /// How many pages of code were compiled.
    pub(crate) pages: usize,
    /// Whether there is no more to do, or why the slice has ended early.
    pub(crate) is_done: Result<bool, End>,
}

/// What came of compiling one rule.
pub(crate) struct Compiled {
    /// Where its mapping starts, or its own address if that could not be seen in time.
    pub(crate) start: u64,
    pub(crate) is_compiled: bool,
}

/// Room to compile in.
pub(crate) struct Preparer {
    pages: FilePages,
    room: LargeBox<Scratch>,
    long: KBox<LongRule>,
}

/// Opens the first mapping of code in `from..end`, if the process lives and has one.
fn open(mm: &Mm, from: u64, end: u64, budget: &mut Budget<'_>) -> Result<Option<OpenMapping>, End> {
    // If the process exits meanwhile, its teardown is not this worker's to wait for.
    let Some(mm) = mm.mmget_not_zero().map(MmWithUser::into_mmput_async) else {
        return Ok(None);
    };

    match budget.obtain(|_, _| mm::next_code(&mm, from, end))? {
        Some(address) => OpenMapping::at(&mm, Address(address), budget),
        None => Ok(None),
    }
}

impl Preparer {
    /// Sleeps.
    pub(crate) fn new() -> Result<Self> {
        Ok(Self {
            pages: FilePages::new(),
            room: Scratch::boxed(true)?,
            long: KBox::new(LongRule::new(), GFP_KERNEL)?,
        })
    }

    /// Runs `job` on the file of `open`, and closes that. Gives none if its table cannot be kept.
    fn with_file<T>(
        &mut self,
        (cache, mm): (&Cache, &Mm),
        mut open: OpenMapping,
        budget: &mut Budget<'_>,
        job: impl FnOnce(Compilation<'_, FileReader<'_, '_>>, &mut LongRule) -> Result<T, End>,
    ) -> Option<Result<T, End>> {
        let is_of_use = open.placement.kind == Kind::File && open.identity.is_settled();
        let compile = || {
            let binary = load(cache, &mut open.reader(&mut self.pages, budget))?;

            open.binary = Some(binary.clone());
            let compilation = Compilation {
                cache,
                binary: &binary,
                file: &mut open.reader(&mut self.pages, budget),
                scratch: &mut self.room,
            };
            job(compilation, &mut self.long)
        };
        let result = is_of_use.then(|| mm::charging(mm, compile));

        self.pages.clear();
        result
    }

    /// Compiles the rule that a walk of `mm` has lacked, unless its table cannot be kept.
    pub(crate) fn rule(
        &mut self,
        cache: &Cache,
        (mm, user): (&Mm, u32),
        miss: Miss,
        policy: WaitPolicy<'_>,
    ) -> Option<Compiled> {
        let mut budget = Budget::new(policy, 0);
        let Address(address) = miss.ip.instruction(miss.position);
        let Ok(open) = open(mm, address, address.saturating_add(1), &mut budget) else {
            return Some(Compiled {
                start: address,
                is_compiled: false,
            });
        };
        let open = open?;
        let (start, offset) = (open.placement.start, open.placement.offset_of(miss.ip.0));

        // Such a file's pages are never asked for, so waiting would not bring them.
        if open.has_daemon() {
            budget = Budget::new(WaitPolicy::NoWait, 0);
        }
        budget.user = Some(user);
        self.with_file((cache, mm), open, &mut budget, |mut compilation, long| {
            compilation.frame(FileOffset(offset), miss.position, miss.word, long)
        })
        .map(|result| Compiled {
            start,
            is_compiled: result.is_ok(),
        })
    }

    /// Goes on with the whole table of the first file that `mm` maps in `from..end`, if there is one.
    pub(crate) fn file(
        &mut self,
        cache: &Cache,
        (mm, user): (&Mm, u32),
        (from, end): (u64, u64),
        by: &Deadline,
    ) -> Result<Option<Slice>, End> {
        let mut budget = Budget::new(WaitPolicy::Until(by), 0);

        (budget.is_speculative, budget.user) = (true, Some(user));
        let Some(open) = open(mm, from, end, &mut budget)? else {
            return Ok(None);
        };
        let (placement, mut binary, mut pages) = (open.placement, None, 0usize);
        let is_done = match open.has_daemon() {
            true => None,
            false if !cache.has_free_room(user) => Some(Err(End::NoMemory)),
            false => self.with_file((cache, mm), open, &mut budget, |mut compilation, _| {
                let is_done = compilation.whole_file(|| {
                    pages = pages.wrapping_add(1);
                    !by.has_passed()
                });

                FRAMELESS.learn(placement.file_number(), compilation.binary);
                binary = Handle::of(compilation.binary);
                is_done
            }),
        };

        Ok(Some(Slice {
            placement,
            binary,
            pages,
            is_done: is_done.unwrap_or(Ok(true)),
        }))
    }
}
