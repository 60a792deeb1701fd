// SPDX-License-Identifier: GPL-2.0

//! Per-CPU data: the counters, and the box that each CPU keeps for its next walk.

use core::marker::PhantomData;
use core::ptr;

use kernel::prelude::*;

use crate::sys::c;

/// Adds to a counter of this CPU. For any context.
pub(crate) fn count(counter: u32, amount: usize) {
    // SAFETY: The function takes any number.
    unsafe { c::ustack_glue_count(counter, amount as u64) }
}

/// Counts a walk, its first frame and its `hits`, and adds `frames` to one counter and 1 to another.
pub(crate) fn count_walk(hits: usize, (method, frames): (u32, usize), end: u32) {
    // SAFETY: The function takes any numbers.
    unsafe { c::ustack_glue_count_walk(hits as u64, method, frames as u64, end) }
}

/// A counter's sum over all CPUs.
pub(crate) fn sum(counter: u32) -> u64 {
    // SAFETY: The function takes any number.
    unsafe { c::ustack_glue_count_sum(counter) }
}

/// A place on each CPU for one box. No method sleeps.
///
/// # Invariants
///
/// Each of the glue's pointers is null, or from a `KBox<T>` that the place owns.
pub(crate) struct PerCpuBox<T>(PhantomData<fn(T) -> T>);

impl<T: Send> PerCpuBox<T> {
    /// # Safety
    ///
    /// There is no other `PerCpuBox`.
    pub(crate) const unsafe fn new() -> Self {
        Self(PhantomData)
    }

    /// # Safety
    ///
    /// `pointer` has just been taken out of a place.
    unsafe fn own(pointer: *mut c_void) -> Option<KBox<T>> {
        // SAFETY: By the invariant.
        (!pointer.is_null()).then(|| unsafe { KBox::from_raw(pointer.cast()) })
    }

    /// Puts `new` into this CPU's place, and gives what was there.
    pub(crate) fn swap(&self, new: Option<KBox<T>>) -> Option<KBox<T>> {
        let new = new.map_or(ptr::null_mut(), KBox::into_raw);

        // SAFETY: The place takes one box over, and gives up the other.
        unsafe { Self::own(c::ustack_glue_swap_workspace(new.cast())) }
    }

    /// Gives `new` to an online CPU that has none. False, with `new` dropped, if each has one.
    pub(crate) fn stock(&self, new: KBox<T>) -> bool {
        let new = KBox::into_raw(new);

        // SAFETY: A place takes the box over, or else it is still ours.
        unsafe { c::ustack_glue_stock_workspace(new.cast()) || Self::own(new.cast()).is_none() }
    }

    /// Empties the places of all CPUs.
    pub(crate) fn clear(&self) {
        // SAFETY: The glue takes a box out of a place.
        while unsafe { Self::own(c::ustack_glue_drain_workspace()) }.is_some() {}
    }
}
