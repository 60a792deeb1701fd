// SPDX-License-Identifier: GPL-2.0

//! The cookie is kept in the slot, since this kernel has no `unwind_info`.

use crate::deferred::epoch::Epoch;
use crate::deferred::ledger::Cookie;
use crate::deferred::slot::Slot;
use crate::sys::cpu::ThisCpu;
use crate::sys::task::Current;

/// Whether a cookie lasts until the slot's work has run.
pub(crate) const ENDS_WITH_WORK: bool = true;

/// What a slot keeps of the cookie.
pub(crate) type State = Epoch;

/// False if this entry has no cookie.
#[inline(always)]
pub(crate) fn may_exist(_: &Current) -> bool {
    true
}

/// This entry's cookie, if it has one.
#[inline(always)]
pub(crate) fn current(task: &Current, slot: &Slot) -> Option<Cookie> {
    slot.cookie.current(|then| task.has_run_since(then))
}

/// This entry's cookie, which is minted if need be.
///
/// It is the CPU's number plus one, under half of that CPU's count, which is even.
#[inline(always)]
pub(crate) fn mint(task: &Current, slot: &Slot, cpu: &ThisCpu) -> Cookie {
    let new =
        || (u64::from(cpu.next_cookie_count()) << 31) | u64::from(cpu.number().wrapping_add(1));

    slot.cookie.mint(|then| task.has_run_since(then), new)
}

/// Runs the slot's work, after which the cookie may end.
#[inline(always)]
pub(crate) fn during_work(task: &Current, slot: &Slot, work: impl FnOnce()) {
    slot.cookie.open();
    work();
    slot.cookie.close(task.snapshot());
}
