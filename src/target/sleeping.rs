// SPDX-License-Identifier: GPL-2.0

//! The rules of a walk that may sleep, as far as its budget allows. It opens files and compiles
//! what their tables lack.

use crate::binary::compile::Compilation;
use crate::binary::load::load;
use crate::sys::alloc::{self, LargeBox, Template};
use crate::sys::mm::Kind;
use crate::target::budget::Budget;
use crate::target::file::{FileReader, OpenMapping};
use crate::target::file_pages::FilePages;
use crate::target::mapping::Mapping;
use crate::target::rules::{Known, Rules};
use crate::walk::code::{self, Around, Effort};
use crate::walk::long::LongRule;
use crate::walk::machine::{Address, Position};
use crate::walk::packed::PackedRule;
use crate::walk::source::FileOffset;
use crate::walk::tables::Scratch;
use crate::walk::trace::End;

// SAFETY: It is plain data, with no pointer and nothing to drop.
unsafe impl Template for Scratch {
    const TEMPLATE: &'static Self = &Self::new();
}

/// It is a part of the workspace, since it is too large for a kernel stack.
pub(crate) struct SleepingRules {
    /// The mapping that was last read from. There is none between walks.
    open: Option<OpenMapping>,
    /// The pages that are held of its file.
    pages: FilePages,
    /// It is allocated for the first walk that needs it.
    scratch: Option<LargeBox<Scratch>>,
}

/// The scratch memory in `place`, which is allocated if there is none.
fn scratch<'a>(
    place: &'a mut Option<LargeBox<Scratch>>,
    budget: &mut Budget<'_>,
) -> Result<&'a mut Scratch, End> {
    Ok(match place {
        Some(scratch) => scratch,
        none => none.insert(Scratch::boxed(budget.may_sleep()).map_err(|_| End::NoMemory)?),
    })
}

impl SleepingRules {
    pub(crate) const fn new() -> Self {
        Self {
            open: None,
            pages: FilePages::new(),
            scratch: None,
        }
    }

    /// Allocates now all that walks would. Sleeps.
    pub(crate) fn reserve(&mut self) -> kernel::error::Result {
        self.scratch = Some(Scratch::boxed(true)?);
        Ok(())
    }

    #[inline(never)]
    fn close(&mut self) {
        self.pages.clear();
        self.open = None;
    }

    /// Opens the executable mapping that holds `address`, if there is one and it is not open.
    #[inline(never)]
    fn open(&mut self, known: &mut Known<'_, false>, address: Address) -> Result<(), End> {
        if !(self.open.as_ref()).is_some_and(|it| it.placement.contains(address.0)) {
            self.finish();
            self.open = OpenMapping::at(known.memory.mm, address, &mut known.budget)?;
        }
        Ok(())
    }

    /// As [`SleepingRules::open`], and also loads the mapping's binary and makes the mapping known.
    #[inline(never)]
    fn load(&mut self, known: &mut Known<'_, false>, address: Address) -> Result<(), End> {
        self.open(known, address)?;
        let Some(open) = self.open.as_mut().filter(|it| it.binary.is_none()) else {
            return Ok(());
        };
        let mut loaded = Ok(());

        if open.placement.kind == Kind::File {
            let reader = &mut open.reader(&mut self.pages, &mut known.budget);

            loaded = load(known.cache, reader).map(|binary| open.binary = Some(binary));
        }
        add_open_mapping(known, open).and(loaded)
    }

    /// Runs `job` on the file that has been loaded.
    #[inline(never)]
    fn with_file<T>(
        &mut self,
        known: &mut Known<'_, false>,
        job: impl FnOnce(&mut Compilation<'_, FileReader<'_, '_>>, &mut LongRule) -> Result<T, End>,
    ) -> Result<T, End> {
        let open = self.open.as_ref().ok_or(End::Unreadable)?;
        let compilation = &mut Compilation {
            cache: known.cache,
            binary: open.binary.as_ref().ok_or(End::Unreadable)?,
            scratch: scratch(&mut self.scratch, &mut known.budget)?,
            file: &mut open.reader(&mut self.pages, &mut known.budget),
        };

        job(compilation, &mut known.evaluator.long)
    }
}

#[inline(never)]
fn add_open_mapping(known: &mut Known<'_, false>, open: &OpenMapping) -> Result<(), End> {
    let mapping = match &open.binary {
        Some(binary) => Mapping::of_file(open.placement, open.identity.stamp(), binary),
        None => Mapping::bare(open.placement),
    };

    (known.space).insert(&mapping, || Some(alloc::gfp(known.budget.may_sleep())))
}

impl Rules<false> for SleepingRules {
    fn add_mapping(&mut self, known: &mut Known<'_, false>, address: Address) -> Result<(), End> {
        known.add_mapping(address).or_else(|_| {
            self.finish();
            self.load(known, address)
        })
    }

    /// Each of its steps is deep, so they have frames of their own.
    #[inline(always)]
    fn compile(
        &mut self,
        known: &mut Known<'_, false>,
        ip: Address,
        position: Position,
    ) -> Result<PackedRule, End> {
        known.misses = known.misses.saturating_add(1);
        self.load(known, ip.instruction(position))?;
        let Some(open) = self.open.as_ref().filter(|it| it.binary.is_some()) else {
            return Ok(PackedRule::NONE);
        };
        let (offset, word) = (FileOffset(open.placement.offset_of(ip.0)), known.word);
        let (rule, crowded) = self.with_file(known, move |it, long| {
            it.frame(offset, position, word, long)
        })?;

        if let Some(page) = crowded {
            // The frame has its rule, whatever comes of this.
            let _ = self.with_file(known, move |it, _| it.crowded_page(page));
        }
        Ok(rule)
    }

    #[inline(never)]
    fn analyse(
        &mut self,
        known: &mut Known<'_, false>,
        ip: Address,
        position: Position,
    ) -> Result<PackedRule, End> {
        let scratch = &mut scratch(&mut self.scratch, &mut known.budget)?.code;
        let placement = &known
            .space
            .find(ip.instruction(position))
            .ok_or(End::NoRule)?
            .placement;
        let offset = FileOffset(ip.0.wrapping_sub(placement.start));
        let source = &mut known.memory.code(placement, &mut known.budget);
        let rule = code::guess(
            source,
            scratch,
            (offset, position),
            known.word,
            Effort::Generated,
        )?;

        known.reach = scratch.end().0.wrapping_sub(offset.0) as i32;
        rule.keep(&mut known.evaluator.long, known.word)
    }

    #[inline(never)]
    fn file_around(
        &mut self,
        known: &mut Known<'_, false>,
        ip: Address,
        position: Position,
    ) -> Option<Around> {
        self.open(known, ip.instruction(position)).ok()?;
        let open = self.open.as_ref()?;
        let offset = FileOffset(open.placement.offset_of(ip.0));

        Around::read(&mut open.reader(&mut self.pages, &mut known.budget), offset).ok()
    }

    fn spare(&self, budget: &Budget<'_>) -> usize {
        budget.left()
    }

    fn finish(&mut self) {
        if self.open.is_some() {
            self.close();
        }
    }
}
