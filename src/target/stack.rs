// SPDX-License-Identifier: GPL-2.0

//! Reads a thread's stack.
//!
//! Taking hold of a page costs as much as a dozen frames. So the current task reads its own stack
//! in place, with page faults off, once the mapping is known to be plain anonymous memory. All else
//! is read through a held page.

use core::marker::PhantomData;

use kernel::mm::MmWithUser;
use kernel::page::PAGE_SIZE;

use crate::sys::arch;
use crate::sys::c;
use crate::target::budget::Budget;
use crate::target::pages::UserPages;
use crate::walk::machine::{Address, WordSize};
use crate::walk::trace::End;

/// Words that one load can read.
///
/// # Invariants
///
/// The bytes from `base` to `base + last + 8` are the kernel's and can be read, or else are the
/// current task's, with page faults off. They stand for the process's bytes from `start` on.
#[derive(Clone, Copy)]
struct Reach {
    start: u64,
    last: u64,
    base: *const u8,
}

impl Reach {
    // INVARIANT: It is one word of the kernel's, which reads as a failure.
    const NONE: Self = Self {
        start: 0,
        last: 0,
        base: core::ptr::from_ref(&arch::NOT_LOADED).cast(),
    };

    #[inline(always)]
    fn word(self, address: Address) -> Option<u64> {
        // SAFETY: By the invariant.
        unsafe { arch::load(self.base, address.0.wrapping_sub(self.start), self.last) }
    }
}

/// A stretch of plain anonymous memory, in one state of one address space.
#[derive(Clone, Copy)]
struct Span {
    id: u64,
    sequence: u32,
    start: u64,
    end: u64,
}

/// The stacks that earlier walks read, by a hash of where.
pub(crate) struct Spans([Span; 128]);

impl Spans {
    pub(crate) const fn new() -> Self {
        // No address space has the ID zero.
        const NONE: Span = Span {
            id: 0,
            sequence: 0,
            start: 0,
            end: 0,
        };

        Self([NONE; 128])
    }
}

/// The current task's leave to read itself. Page faults are off while it exists.
pub(crate) struct InPlace<'a> {
    spans: &'a mut Spans,
    id: u64,
    sequence: u32,
    _not_send: PhantomData<*const ()>,
}

impl<'a> InPlace<'a> {
    /// `space` describes the current task's address space. Fails while that is being changed.
    #[inline(always)]
    pub(crate) fn new(spans: &'a mut Spans, space: &c::ustack_space) -> Option<Self> {
        (space.sequence % 2 == 0).then(|| {
            // SAFETY: `drop` undoes it. The task may still sleep, and fault pages in by other means.
            unsafe { c::ustack_glue_faults_off() };
            Self {
                spans,
                id: space.id,
                sequence: space.sequence,
                _not_send: PhantomData,
            }
        })
    }

    /// The plain memory around `address`, in `mm`, which is the current task's.
    #[inline(always)]
    fn reach(&mut self, mm: &MmWithUser, address: Address) -> Option<Reach> {
        let index = (address.0 >> 16).wrapping_mul(0x61c8_8646_80b5_83eb) >> 57;
        let span = self.spans.0.get_mut(index as usize)?;

        if (span.id, span.sequence) != (self.id, self.sequence)
            || !(span.start..span.end).contains(&address.0)
        {
            // SAFETY: `mm` has a user, and the function does not sleep.
            let found = unsafe { c::ustack_glue_plain_span(mm.as_raw(), address.0 as usize) };
            *span = Span {
                id: self.id,
                sequence: self.sequence,
                start: found.start as u64,
                end: found.end as u64,
            };
        }
        // INVARIANT: The span is or was a mapping of the current task, and page faults are off.
        Some(Reach {
            start: span.start,
            last: span.end.wrapping_sub(span.start).checked_sub(8)?,
            base: span.start as *const u8,
        })
    }
}

impl Drop for InPlace<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: `new` turned them off, in this task.
        unsafe { c::ustack_glue_faults_on() };
    }
}

/// A thread's stack, and whatever else its rules point to.
///
/// # Invariants
///
/// `reach` is [`Reach::NONE`], comes from `in_place`, or is the page that `pages` holds.
pub(crate) struct StackMemory<'a> {
    reach: Reach,
    pages: UserPages<'a>,
    in_place: Option<InPlace<'a>>,
}

impl<'a> StackMemory<'a> {
    /// `in_place` is given only if `pages` are the current task's. `sp` is read first.
    #[inline(always)]
    pub(crate) fn new(
        pages: UserPages<'a>,
        mut in_place: Option<InPlace<'a>>,
        sp: Address,
    ) -> Self {
        let reach = in_place.as_mut().and_then(|it| it.reach(pages.mm, sp));

        Self {
            reach: reach.unwrap_or(Reach::NONE),
            pages,
            in_place,
        }
    }

    #[inline(always)]
    pub(crate) fn mm(&self) -> &'a MmWithUser {
        self.pages.mm
    }

    /// A reader of the same process, which leaves this one where it is.
    pub(crate) fn elsewhere(&self) -> UserPages<'a> {
        UserPages::new(self.pages.mm, self.pages.is_current)
    }

    /// A reader of the words around the one that was read last.
    #[inline(always)]
    pub(crate) fn at_hand(&self) -> impl Fn(Address) -> Option<u64> + '_ {
        // A copy that stays in registers. The borrow of `self` keeps it valid.
        let reach = self.reach;

        move |address| reach.word(address)
    }

    /// Reads one word.
    #[inline(always)]
    pub(crate) fn word(
        &mut self,
        address: Address,
        size: WordSize,
        budget: &mut Budget<'_>,
    ) -> Result<u64, End> {
        let word = match self.reach.word(address) {
            Some(word) => word,
            None => self.far_word(address, size, budget)?,
        };

        Ok(match size {
            WordSize::Four => word & u64::from(u32::MAX),
            WordSize::Eight => word,
        })
    }

    #[inline(never)]
    fn far_word(
        &mut self,
        address: Address,
        size: WordSize,
        budget: &mut Budget<'_>,
    ) -> Result<u64, End> {
        budget.spend(1)?;
        let plain = (self.in_place.as_mut()).and_then(|it| it.reach(self.pages.mm, address));

        // INVARIANT: The reach leaves the page before the page can go.
        self.reach = plain.unwrap_or(Reach::NONE);
        if let Some(word) = self.reach.word(address) {
            return Ok(word);
        }

        let mut bytes = [0; 8];
        let word = bytes.get_mut(..size as usize).ok_or(End::Unreadable)?;
        self.pages.read(address, word, budget)?;
        if let (None, Some((start, base))) = (plain, self.pages.held()) {
            // INVARIANT: It is the page that `pages` holds.
            self.reach = Reach {
                start: start.0,
                last: const { PAGE_SIZE as u64 - 8 },
                base,
            };
        }
        Ok(u64::from_le_bytes(bytes))
    }
}
