// SPDX-License-Identifier: GPL-2.0

//! Memory for slots, in any context.
//!
//! The allocator's lock-free path can fail with memory to spare, so a reserve stands behind it.

use core::mem::MaybeUninit;
use core::ptr::{self, NonNull};

use kernel::alloc::flags::__GFP_NOWARN;
use kernel::bindings;
use kernel::prelude::*;

use crate::deferred::slot::Slot;
use crate::sys::atomic::AtomicPtr;
use crate::sys::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use crate::sys::cpu::ThisCpu;
use crate::sys::module;

/// What the allocator rounds a slot up to.
pub(super) const SLOT_BYTES: usize = size_of::<Slot>().next_multiple_of(64);

static RESERVE: [AtomicPtr<Slot>; 512] = [const { AtomicPtr::new(ptr::null_mut()) }; 512];
/// Rooms to be freed, linked through their first words.
static DISCARDED: AtomicPtr<Slot> = AtomicPtr::new(ptr::null_mut());

/// Memory for one slot. It is leaked if dropped.
///
/// # Invariants
///
/// It is a `kmalloc` object of a slot's size, to which nothing else points.
pub(super) struct Room(NonNull<Slot>);

impl Room {
    /// Allocates in a context that may sleep.
    pub(super) fn new() -> Result<Self> {
        let room: KBox<MaybeUninit<Slot>> = KBox::new_uninit(GFP_KERNEL | __GFP_NOWARN)?;

        NonNull::new(KBox::into_raw(room).cast())
            .map(Self)
            .ok_or(ENOMEM)
    }

    pub(super) fn as_ptr(&self) -> *mut Slot {
        self.0.as_ptr()
    }
}

/// Finds room for a slot without waiting.
#[cold]
#[inline(never)]
pub(super) fn take(cpu: &ThisCpu) -> Option<Room> {
    cpu.alloc_nolock().map(Room).or_else(|| {
        module::schedule_upkeep();
        (RESERVE.iter())
            .filter(|cell| !cell.load(Relaxed).is_null())
            .find_map(|cell| NonNull::new(cell.swap(ptr::null_mut(), Acquire)).map(Room))
    })
}

/// Has `room` freed later. For any context.
pub(super) fn discard(room: Room) {
    let push = |first| {
        // SAFETY: By the invariant the memory is ours, and holds a pointer.
        unsafe { room.0.cast::<*mut Slot>().write(first) };
        Some(room.as_ptr())
    };

    // `push` never declines.
    let _ = DISCARDED.fetch_update(Release, Relaxed, push);
    module::schedule_upkeep();
}

fn free_discarded() {
    let mut room = DISCARDED.swap(ptr::null_mut(), AcqRel);

    while !room.is_null() {
        // SAFETY: The swap made the list ours, and `discard` linked it.
        unsafe {
            let next = room.cast::<*mut Slot>().read();
            bindings::kfree(room.cast());
            room = next;
        }
    }
}

/// Fills the reserve. Sleeps, and is never run twice at once.
pub(crate) fn upkeep() -> Result {
    free_discarded();
    for cell in RESERVE.iter().filter(|cell| cell.load(Relaxed).is_null()) {
        cell.store(Room::new()?.as_ptr(), Release);
    }
    Ok(())
}

/// The reserve. It is dropped after the last request and the last [`upkeep`].
pub(crate) struct Reserve(());

impl Reserve {
    pub(crate) fn new() -> Result<Self> {
        let reserve = Self(());

        upkeep().map(|()| reserve)
    }
}

impl Drop for Reserve {
    fn drop(&mut self) {
        free_discarded();
        for cell in &RESERVE {
            // SAFETY: A cell holds null or a room, which the swap makes ours.
            unsafe { bindings::kfree(cell.swap(ptr::null_mut(), Acquire).cast()) };
        }
    }
}
