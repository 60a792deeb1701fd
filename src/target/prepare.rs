// SPDX-License-Identifier: GPL-2.0

//! Compiles the code that a process has mapped, for walks that cannot do it themselves.
//!
//! The process is held only to find a file, and the file only until the slice's deadline.

use kernel::mm::Mm;
use kernel::prelude::*;
use kernel::time::{delay::fsleep, Delta};

use crate::binary::cache::Cache;
use crate::binary::compile::Compilation;
use crate::binary::load::load;
use crate::binary::object::Binary;
use crate::stats::Counter;
use crate::sys::alloc::{LargeBox, Template};
use crate::sys::mm::{self, Kind};
use crate::sys::page::Cgroup;
use crate::sys::task;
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

/// How long the worker holds a file at a time.
pub(crate) const SLICE_MILLIS: u32 = 4;

/// Room to compile in.
pub(crate) struct Preparer {
    pages: FilePages,
    room: LargeBox<Scratch>,
    long: KBox<LongRule>,
}

/// Opens the mapping at `address`, if the process is alive and has a file's code there.
fn open(mm: &Mm, address: u64, budget: &mut Budget<'_>) -> Result<Option<OpenMapping>, End> {
    let Some(mm) = mm::hold(mm) else {
        return Ok(None);
    };

    // The worker is woken from inside `mmap()`. The budget would wait a whole tick for that lock,
    // and a brief program is gone by then.
    for _ in (0..8).take_while(|_| mm.mmap_read_trylock().is_none()) {
        fsleep(Delta::from_micros(60));
    }
    Ok(
        OpenMapping::at(&mm, Address(address), budget)?
            .filter(|it| it.placement.kind == Kind::File),
    )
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

    /// Runs `job` on the file of `open`, and closes that file.
    fn with_file<T>(
        &mut self,
        (cache, mm): (&Cache, &Mm),
        mut open: OpenMapping,
        budget: &mut Budget<'_>,
        job: impl FnOnce(Compilation<'_, FileReader<'_, '_>>, &mut LongRule) -> Result<T, End>,
    ) -> Result<T, End> {
        let result = Cgroup::of(Some(mm)).charging(|| {
            let binary = load(cache, &mut open.reader(&mut self.pages, budget))?;

            open.binary = Some(binary.clone());
            let compilation = Compilation {
                cache,
                binary: &binary,
                file: &mut open.reader(&mut self.pages, budget),
                scratch: &mut self.room,
            };
            job(compilation, &mut self.long)
        });

        self.pages.clear();
        result
    }

    /// Compiles the rule that a walk of `mm` has missed. False if the next walk will miss it too.
    pub(crate) fn rule(
        &mut self,
        cache: &Cache,
        (mm, user): (&Mm, u32),
        miss: Miss,
        policy: WaitPolicy<'_>,
    ) -> bool {
        let mut budget = Budget::new(policy, 0);
        let open = open(mm, miss.ip.instruction(miss.position).0, &mut budget);
        let Some(open) = open.ok().flatten().filter(|it| it.identity.is_settled()) else {
            return false;
        };
        let offset = FileOffset(open.placement.offset_of(miss.ip.0));

        // Such a file's pages are never asked for, so waiting would not bring them.
        if open.has_daemon() {
            budget = Budget::new(WaitPolicy::NoWait, 0);
        }
        budget.user = Some(user);
        self.with_file((cache, mm), open, &mut budget, |mut compilation, long| {
            compilation.frame(offset, miss.position, miss.word, long)
        })
        .is_ok()
    }

    /// Compiles more of the file that `mm` maps at `address`, for one slice of time. Returns whether
    /// there is no more to do. `on_load` is given the file's binary first.
    pub(crate) fn file(
        &mut self,
        cache: &Cache,
        (mm, user): (&Mm, u32),
        address: u64,
        on_load: impl FnOnce(&Binary),
    ) -> Result<bool, End> {
        let by = Deadline::after_millis(SLICE_MILLIS);
        let mut budget = Budget::new(WaitPolicy::Until(&by), 0);

        (budget.is_speculative, budget.user) = (true, Some(user));
        let Some(open) = open(mm, address, &mut budget)?.filter(|it| !it.has_daemon()) else {
            return Ok(true);
        };
        if !open.identity.is_settled() {
            // A file that has just been written can be cached after two ticks.
            task::nap();
            return Err(End::WouldWait);
        }
        self.with_file((cache, mm), open, &mut budget, |mut compilation, _| {
            on_load(compilation.binary);
            compilation.whole_file(|| {
                Counter::BACKGROUND_PAGES.add(1);
                !by.has_passed()
            })
        })
    }
}
