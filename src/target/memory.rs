// SPDX-License-Identifier: GPL-2.0

//! Reads a thread's stack, and its process's code.
//!
//! Taking hold of a page costs as much as a dozen frames. So the current task reads its own memory
//! in place, with page faults off, once the mapping is known to be safe for that. All else is read
//! through a held page, which an atomic walk cannot do.

use kernel::mm::MmWithUser;
use kernel::page::{PAGE_MASK, PAGE_SIZE};

use crate::sys::mm::{self, MmState, Placement};
use crate::sys::page::Page;
use crate::sys::user::{Span, Window};
use crate::target::budget::{Budget, Cost};
use crate::walk::code::Around;
use crate::walk::machine::{Address, WordSize};
use crate::walk::source::{FileOffset, Source};
use crate::walk::trace::End;

/// One state of one address space: its ID and its sequence number.
type StateKey = (u64, u32);

/// The spans that earlier walks read in place, by a hash of their address.
pub(crate) struct KnownSpans([(StateKey, Span); 128]);

impl KnownSpans {
    pub(crate) const fn new() -> Self {
        // No address space has the ID zero.
        Self([((0, 0), Span::EMPTY); 128])
    }
}

/// The memory of a thread's process. An `ATOMIC` walk takes no lock and holds no page.
pub(crate) struct UserMemory<'a, const ATOMIC: bool> {
    pub(super) mm: &'a MmWithUser,
    window: Window,
    /// There are none unless `mm` is the current task's.
    spans: Option<&'a mut KnownSpans>,
    state: StateKey,
}

impl<'a, const ATOMIC: bool> UserMemory<'a, ATOMIC> {
    /// `state` is that of `mm`.
    #[inline(always)]
    pub(crate) fn new(
        (mm, state): (&'a MmWithUser, &MmState),
        is_current: bool,
        (window, spans): (Window, &'a mut KnownSpans),
    ) -> Self {
        Self {
            mm,
            window,
            spans: is_current.then_some(spans),
            state: (state.id, state.sequence),
        }
    }

    /// What can be read in place around `address`. A stack must be anonymous memory for that,
    /// unless the walk has no other way to read it.
    #[inline(always)]
    fn span(&mut self, address: Address, is_code: bool) -> Span {
        let index = (address.0 >> 16).wrapping_mul(0x61c8_8646_80b5_83eb) >> 57;
        let Some(known) = (self.spans.as_mut()).and_then(|it| it.0.get_mut(index as usize)) else {
            return Span::EMPTY;
        };

        // While the sequence number is odd, the mappings are being changed.
        if known.0 != self.state || self.state.1 % 2 != 0 || !known.1.contains(address.0) {
            *known = match ATOMIC || is_code {
                true => (self.state, Span::around_lockless(self.mm, address.0)),
                false => (self.state, Span::around(self.mm, address.0)),
            };
        }
        known.1
    }

    /// Moves the window to the memory around `address`, if that can be read in place.
    pub(crate) fn show_stack(&mut self, address: Address) -> bool {
        let span = self.span(address, false);

        self.window.show_span(span)
    }

    /// A reader of the words around the one that was read last.
    pub(crate) fn nearby(&self) -> impl Fn(Address) -> Option<u64> + '_ {
        let reader = self.window.reader();

        move |address| reader(address.0)
    }

    /// Whether `address` is in the mapping or the page of the word that was read last.
    pub(super) fn is_nearby(&self, address: Address) -> bool {
        self.window.shows(address.0)
    }

    /// Reads a word that lies near the one that was read last.
    pub(super) fn near_word(&self, address: Address, size: WordSize) -> Option<u64> {
        self.nearby()(address).map(|word| match size {
            WordSize::Four => word & u64::from(u32::MAX),
            WordSize::Eight => word,
        })
    }

    /// Reads one word of the stack, or of whatever else a rule points to.
    #[inline(always)]
    pub(super) fn word(
        &mut self,
        address: Address,
        size: WordSize,
        budget: &mut Budget<'_>,
    ) -> Result<u64, End> {
        (self.near_word(address, size)).map_or_else(|| self.far_word(address, size, budget), Ok)
    }

    #[inline(never)]
    fn far_word(
        &mut self,
        address: Address,
        size: WordSize,
        budget: &mut Budget<'_>,
    ) -> Result<u64, End> {
        budget.spend(Cost::MAPPING)?;
        let in_place = self.show_stack(address);
        if let Some(word) = self.near_word(address, size) {
            return Ok(word);
        }
        let mut bytes = [0; 8];
        let word = bytes.get_mut(..size as usize).ok_or(End::Unreadable)?;

        if ATOMIC {
            self.copy_in_place(
                Span::around_lockless(self.mm, address.0),
                address,
                word,
                budget,
            )?;
        } else if let ((start, page), false) = (self.copy_pages(address, word, budget)?, in_place) {
            self.window.show_page(start, page);
        }
        Ok(u64::from_le_bytes(bytes))
    }

    /// The code around `ip` in `placement`, if all of it can be read in place.
    #[inline(always)]
    pub(super) fn code_around(&mut self, placement: &Placement, ip: Address) -> Option<Around> {
        let (span, mut bytes) = (self.span(Address(placement.start), true), [0; 32]);

        self.load(span, ip.0.wrapping_sub(Around::BEFORE as u64), &mut bytes)?;
        Some(Around::new(bytes))
    }

    /// Fills `buffer` word by word, which is cheaper than a call of the kernel's copy.
    #[inline(always)]
    fn load(&self, span: Span, mut address: u64, buffer: &mut [u8]) -> Option<()> {
        let mut words = buffer.chunks_exact_mut(8);

        for word in &mut words {
            word.copy_from_slice(&self.window.load(span, address)?.to_le_bytes());
            address = address.wrapping_add(8);
        }
        words.into_remainder().is_empty().then_some(())
    }

    /// The code of a mapping, for the decoders. Offsets count from its start.
    pub(super) fn code<'b, 'c>(
        &'b mut self,
        placement: &Placement,
        budget: &'b mut Budget<'c>,
    ) -> MappedCode<'a, 'b, 'c, ATOMIC> {
        MappedCode {
            span: self.span(Address(placement.start), true),
            start: placement.start,
            len: placement.len,
            memory: self,
            budget,
        }
    }

    fn copy_in_place(
        &self,
        span: Span,
        address: Address,
        buffer: &mut [u8],
        budget: &mut Budget<'_>,
    ) -> Result<(), End> {
        match span.copy(address.0, buffer) {
            true => Ok(()),
            false if !span.contains(address.0) => Err(End::Unreadable),
            false => budget.spend(Cost::FAULTS).and(Err(End::Unreadable)),
        }
    }

    /// Fills `buffer` from `address`. Gives the last page that it held, and where that starts.
    #[inline(never)]
    fn copy_pages(
        &self,
        mut address: Address,
        mut buffer: &mut [u8],
        budget: &mut Budget<'_>,
    ) -> Result<(u64, Page), End> {
        loop {
            let (offset, start) = (address.0 as usize % PAGE_SIZE, address.0 & PAGE_MASK as u64);
            let (now, later) =
                buffer.split_at_mut(buffer.len().min(PAGE_SIZE.wrapping_sub(offset)));

            budget.spend(Cost::READ)?;
            let page = match self.spans.as_ref().and_then(|_| mm::mapped_page(start)) {
                Some(page) => page,
                None => budget.obtain(|effort, _| mm::user_page(self.mm, start, effort))?,
            };

            page.copy(offset, now)
                .then_some(())
                .ok_or(End::Unreadable)?;
            if later.is_empty() {
                return Ok((start, page));
            }
            (address, buffer) = (address.offset(now.len() as i64), later);
        }
    }
}

/// The process's copy of one executable mapping.
pub(super) struct MappedCode<'a, 'b, 'c, const ATOMIC: bool> {
    memory: &'b UserMemory<'a, ATOMIC>,
    budget: &'b mut Budget<'c>,
    span: Span,
    start: u64,
    len: u64,
}

impl<const ATOMIC: bool> Source for MappedCode<'_, '_, '_, ATOMIC> {
    fn size(&self) -> u64 {
        self.len
    }

    fn read(&mut self, offset: FileOffset, buffer: &mut [u8]) -> Result<(), End> {
        let address = Address(self.start.wrapping_add(offset.0));

        self.budget.spend(Cost::READ)?;
        // On arm64 each load of a word is a call.
        let is_read = match cfg!(CONFIG_ARM64) {
            true => !ATOMIC && self.span.copy(address.0, buffer),
            false => self.memory.load(self.span, address.0, buffer).is_some(),
        };

        match ATOMIC {
            _ if is_read => Ok(()),
            true => (self.memory).copy_in_place(self.span, address, buffer, self.budget),
            false => self
                .memory
                .copy_pages(address, buffer, self.budget)
                .map(drop),
        }
    }
}
