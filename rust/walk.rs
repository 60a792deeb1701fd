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

/// What [`walk_task`] can store for each frame: a [`Frame`], or its address as a `u64`.
pub trait Element: private::Sealed + Sized {}

impl Element for u64 {}
impl Element for Frame {}

/// What [`walk_task`] found.
#[derive(Debug)]
#[non_exhaustive]
pub struct Walk<'a, E> {
    /// The part of the buffer that was filled, innermost frame first.
    pub frames: &'a [E],
    /// Why there are no more frames.
    pub end: End,
}

/// Walks the user stack of `task` into `buffer`.
///
/// `task` is the current task or any other: one that sleeps is neither woken nor stopped, and one
/// that runs is interrupted and walks itself. Checking the right to see it is up to the caller.
///
/// This may sleep, killably, and the caller must hold no `mmap_lock`. It fails with `EINVAL` if
/// `task` has no user stack, `ESRCH` if it exited, `EAGAIN` if it ran during every attempt up to
/// the deadline, `EINTR` if the caller was killed, or `ENOMEM`.
pub fn walk_task<'a, E: Element>(
    task: &Task,
    options: Options,
    buffer: &'a mut [E],
) -> Result<Walk<'a, E>> {
    let room = buffer.len().try_into().unwrap_or(c_uint::MAX);
    let mut end = 0;
    // SAFETY: The reference keeps `task` alive, and `options` states its own size. `buffer` has
    // at least `room` elements of the size stated, and any bytes are valid for an `Element`.
    let count = unsafe {
        ffi::ustack_walk_task(
            task.as_ptr(),
            &options,
            buffer.as_mut_ptr().cast(),
            size_of::<E>(),
            room,
            &mut end,
        )
    };
    if count < 0 {
        return Err(Error::from_errno(count));
    }
    Ok(Walk {
        frames: buffer.get(..count as usize).ok_or(EINVAL)?,
        end: End::from_raw(end),
    })
}
