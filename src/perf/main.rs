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

unsafe extern "C" {
    fn ustack_perf_attach() -> c_int;
    fn ustack_perf_detach();
    /// Makes `rmmod` fail as busy. Returns false once the module is being unloaded.
    safe fn ustack_perf_pin() -> bool;
    fn ustack_perf_unpin();
}

/// # Invariants
///
/// `unwind_user()` is replaced.
struct Redirection;

impl kernel::Module for Redirection {
    fn init(_module: &'static ThisModule) -> Result<Self> {
        // SAFETY: A module is initialised once, so the function is not replaced yet.
        to_result(unsafe { ustack_perf_attach() })?;
        // INVARIANT: `ustack_perf_attach` has replaced it.
        Ok(Self)
    }
}

impl Drop for Redirection {
    fn drop(&mut self) {
        // SAFETY: By the type invariant, the function is replaced.
        unsafe { ustack_perf_detach() };
    }
}

/// Walks the current task, and returns how many of `entries` it filled.
///
/// Only a walk that has to wait pins the module, since all CPUs share its reference count.
fn walk(entries: &mut [u64], options: Options) -> Result<usize> {
    let first = ustack::walk_task(current!(), options.no_wait(), entries)?;
    let len = first.frames.len();

    if !matches!(first.end, End::WouldWait | End::NoMemory) || !ustack_perf_pin() {
        return Ok(len);
    }
    let second = ustack::walk_task(current!(), options, entries).map(|walk| walk.frames.len());

    // SAFETY: `ustack_perf_pin` has taken a reference.
    unsafe { ustack_perf_unpin() };
    second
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
