// SPDX-License-Identifier: GPL-2.0

//! Gives stock perf ustack's stacks.
//!
//! For `perf record --call-graph fp,defer`, the kernel calls its frame-pointer unwinder,
//! `unwind_user()`, when a task returns to user space or exits. `redirect.c` sends those calls
//! here. Cookies and records remain the kernel's business.

use core::slice;
use kernel::{
    error::to_result,
    prelude::*, //
};
use ustack::{
    End,
    Options, //
};

module! {
    type: Redirection,
    name: "ustack_perf",
    authors: ["The ustack developers"],
    description: "Whole user stacks for perf record --call-graph fp,defer",
    license: "GPL",
}

extern "C" {
    fn ustack_perf_attach() -> c_int;
    fn ustack_perf_detach();
    fn ustack_perf_pin() -> bool;
    fn ustack_perf_unpin();
}

/// # Invariants
///
/// The function is replaced.
struct Redirection;

impl kernel::Module for Redirection {
    fn init(_module: &'static ThisModule) -> Result<Self> {
        // SAFETY: A module is initialised once, so the function is not replaced yet.
        to_result(unsafe { ustack_perf_attach() })?;
        // INVARIANT: It is now.
        Ok(Self)
    }
}

impl Drop for Redirection {
    fn drop(&mut self) {
        // SAFETY: By the type invariant, the function is replaced.
        unsafe { ustack_perf_detach() };
    }
}

/// Makes `rmmod` fail as busy.
///
/// # Invariants
///
/// It owns a reference to this module.
struct Pinned;

impl Pinned {
    /// Fails once the module is being unloaded.
    fn new() -> Option<Self> {
        // SAFETY: It may be called at any time.
        let pinned = unsafe { ustack_perf_pin() };
        // INVARIANT: On success we own a reference.
        pinned.then(|| Self)
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        // SAFETY: By the type invariant, we own a reference.
        unsafe { ustack_perf_unpin() };
    }
}

/// Walks the current task, and returns how many of `entries` it filled.
///
/// Most walks need not wait, and are spared the module's shared reference count.
#[inline(always)]
fn walk(entries: &mut [u64], options: Options) -> Result<usize> {
    let first = ustack::walk_task(current!(), options.no_wait(), entries)?;
    let len = first.frames.len();

    match first.end {
        End::WouldWait | End::NoMemory => walk_waiting(entries, options).unwrap_or(Ok(len)),
        _ => Ok(len),
    }
}

/// As [`walk`], for one that has to wait. Fails once the module is being unloaded.
#[cold]
#[inline(never)]
fn walk_waiting(entries: &mut [u64], options: Options) -> Option<Result<usize>> {
    let _pinned = Pinned::new()?;

    Some(ustack::walk_task(current!(), options, entries).map(|walk| walk.frames.len()))
}

/// Stands in for `unwind_user()`. A task that has no user stack gets no frames.
///
/// # Safety
///
/// `entries` points to `room` initialised words that nothing else uses meanwhile.
#[no_mangle]
unsafe extern "C" fn ustack_perf_walk(entries: *mut u64, room: usize, no_guess: bool) -> usize {
    // SAFETY: The caller guarantees it.
    let entries = unsafe { slice::from_raw_parts_mut(entries, room) };
    let mut options = Options::new();
    if no_guess {
        options = options.no_guess();
    }
    walk(entries, options).unwrap_or(0)
}
