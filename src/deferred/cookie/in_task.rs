// SPDX-License-Identifier: GPL-2.0

//! The cookie is kept where the kernel keeps its own, in `current->unwind_info`. So perf shares
//! it, and the kernel clears it on the way to user space.

use crate::deferred::ledger::Cookie;
use crate::deferred::slot::Slot;
use crate::sys::atomic::Ordering::Relaxed;
use crate::sys::c;
use crate::sys::cpu::ThisCpu;
use crate::sys::task::Current;

/// Whether a cookie lasts until the slot's work has run.
pub(crate) const ENDS_WITH_WORK: bool = false;

/// What a slot keeps of the cookie.
#[derive(Default)]
pub(crate) struct State {}

/// False if this entry has no cookie. It spares the search for the slot.
#[inline(always)]
pub(crate) fn may_exist(task: &Current) -> bool {
    task.unwind_id().load(Relaxed) as u32 != 0
}

/// This entry's cookie, if it has one.
#[inline(always)]
pub(crate) fn current(task: &Current, _: &Slot) -> Option<Cookie> {
    Some(Cookie(task.unwind_id().load(Relaxed))).filter(|cookie| cookie.0 as u32 != 0)
}

/// This entry's cookie, which is minted if need be.
///
/// It is the CPU's number plus one, under that CPU's count. The kernel's counts are odd and these
/// are even, so the two never collide.
#[inline(always)]
pub(crate) fn mint(task: &Current, _: &Slot, cpu: &ThisCpu) -> Cookie {
    let seen = task.unwind_id().load(Relaxed);
    if seen as u32 != 0 {
        return Cookie(seen);
    }

    // An NMI can find that the kernel has written its count and not yet the CPU, which is this one.
    let mut count = (seen >> 32) as u32;
    while count == 0 {
        count = cpu.next_cookie_count();
    }
    let new = (u64::from(count) << 32) | u64::from(cpu.number().wrapping_add(1));

    task.unwind_mask().fetch_or(c::UNWIND_USED.into(), Relaxed);
    // On failure, a nested request was first.
    Cookie(
        match task
            .unwind_id()
            .compare_exchange(seen, new, Relaxed, Relaxed)
        {
            Ok(_) => new,
            Err(theirs) => theirs,
        },
    )
}

/// Runs the slot's work.
#[inline(always)]
pub(crate) fn during_work(_: &Current, _: &Slot, work: impl FnOnce()) {
    work();
}
