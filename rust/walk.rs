// SPDX-License-Identifier: GPL-2.0

//! Walking a stack at once, from a context that may sleep.

use crate::{
    ffi,
    End,
    Frame,
    Options, //
};
use kernel::{
    prelude::*,
    task::Task, //
};

mod private {
    /// Only types that `ustack_walk_task()` can write, and for which any bytes are valid.
    pub trait Sealed {}

    impl Sealed for u64 {}
    impl Sealed for crate::Frame {}
}

/// What a walk can store for each frame: a [`Frame`], or its address as a `u64`.
pub trait Element: private::Sealed + Sized {}

impl Element for u64 {}
impl Element for Frame {}

/// What a walk found.
#[derive(Debug)]
#[non_exhaustive]
pub struct Walk<'a, E> {
    /// The part of the buffer that was filled, innermost frame first.
    pub frames: &'a [E],
    /// Why there are no more frames.
    pub end: End,
}

impl<'a, E> Walk<'a, E> {
    /// Has a C function fill `buffer`. It is given the buffer, its length and a place for the end.
    #[inline(always)]
    pub(crate) fn fill(
        buffer: &'a mut [E],
        walk: impl FnOnce(*mut c_void, c_uint, &mut c_uint) -> c_int,
    ) -> Result<Self> {
        let (room, mut end) = (buffer.len().try_into().unwrap_or(c_uint::MAX), 0);
        let count = walk(buffer.as_mut_ptr().cast(), room, &mut end);

        if count < 0 {
            return Err(Error::from_errno(count));
        }
        Ok(Self {
            frames: buffer.get(..count as usize).ok_or(EINVAL)?,
            end: End::from_raw(end),
        })
    }
}

/// Walks the user stack of `task` into `buffer`.
///
/// `task` is the current task or any other: one that sleeps is neither woken nor stopped, and one
/// that runs is interrupted and walks itself. Checking the right to see it is up to the caller.
///
/// The caller may hold an `mmap_lock`, since the walk never queues for one. What it cannot get
/// without the lock ends the stack with [`End::WouldWait`].
///
/// This may sleep, killably. It fails with `EINVAL` if `task` has no user stack, `ESRCH` if it
/// exited, `EAGAIN` if it ran during every attempt up to the deadline, `EINTR` if the caller was
/// killed, or `ENOMEM`.
pub fn walk_task<'a, E: Element>(
    task: &Task,
    options: Options,
    buffer: &'a mut [E],
) -> Result<Walk<'a, E>> {
    Walk::fill(buffer, |frames, room, end| {
        // SAFETY: The reference keeps `task` alive, and `options` states its own size. `frames` has
        // `room` elements of the size stated, and any bytes are valid for an `Element`.
        unsafe { ffi::ustack_walk_task(task.as_ptr(), &options, frames, size_of::<E>(), room, end) }
    })
}
