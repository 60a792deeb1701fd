// SPDX-License-Identifier: GPL-2.0

//! Walking the current task's stack at once, in any context.

use crate::{
    ffi,
    Element,
    Options,
    Walk, //
};
use kernel::{
    error::to_result,
    prelude::*, //
};

/// Keeps what [`walk_atomic`] needs: memory on each CPU, and a worker that compiles tables.
///
/// Dropping it sleeps, and must come after its owner's last walk.
pub struct AtomicWalks(());

impl AtomicWalks {
    /// May sleep.
    pub fn new() -> Result<Self> {
        // SAFETY: The function has no requirements.
        to_result(unsafe { ffi::ustack_atomic_get() }).map(|()| Self(()))
    }
}

impl Drop for AtomicWalks {
    fn drop(&mut self) {
        // SAFETY: This undoes `new`.
        unsafe { ffi::ustack_atomic_put() };
    }
}

/// A frame to go on from, in place of the task's registers: C's `struct ustack_start`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Start {
    /// A return address.
    pub ip: u64,
    /// The stack pointer once that call has returned.
    pub sp: u64,
    /// The frame pointer then.
    pub fp: u64,
}

/// Walks the current task's user stack into `buffer`. It never sleeps or waits for a lock.
///
/// Where a table is not ready it goes by frame pointer, unless the file keeps none, and ends with
/// [`End::WouldWait`](crate::End::WouldWait). It fails with `EINVAL` if the task has no user stack,
/// and with `EAGAIN` if that cannot be read at this moment, too little of the kernel stack is left,
/// or there is no [`AtomicWalks`].
#[inline]
pub fn walk_atomic<'a, E: Element>(
    from: Option<&Start>,
    options: Options,
    buffer: &'a mut [E],
) -> Result<Walk<'a, E>> {
    Walk::fill(buffer, |frames, room, end| {
        // SAFETY: `options` states its own size. `frames` has `room` elements of the size stated,
        // and any bytes are valid for an `Element`.
        unsafe { ffi::ustack_walk_atomic(from, &options, frames, size_of::<E>(), room, end) }
    })
}
