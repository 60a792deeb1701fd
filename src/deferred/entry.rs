// SPDX-License-Identifier: GPL-2.0

//! The stack that the task entered the kernel with.

use kernel::prelude::*;

use crate::deferred::cookie;
use crate::deferred::ledger::Pending;
use crate::deferred::slot::Slot;
use crate::sys::alloc;
use crate::sys::arch::UserRegisters;
use crate::sys::marks::{self, Mark};
use crate::sys::task::Current;
use crate::target::budget::WaitPolicy;
use crate::unwind::current;
use crate::unwind::trace::Stack;
use crate::walk::machine::Address;
use crate::walk::trace::End;

/// Has `walk` walk the stack that `pending` is for, or says that it is gone.
#[inline(always)]
pub(super) fn stack(
    task: &Current,
    slot: &Slot,
    pending: &Pending,
    policy: WaitPolicy<'_>,
    walk: impl FnOnce(Option<&UserRegisters>) -> Stack,
) -> Stack {
    let now = task.registers();
    let unmoved = now.place() == pending.origin.place;

    if task.is_marked(Mark::ANY) || (now.look_restored() && current::was_restored(task, policy)) {
        return Stack::empty(End::StackGone);
    }
    // An interrupt may have seen the registers half saved. Only marks tell that from a signal.
    let may_have_been_torn = pending.origin.interrupted && marks::ARE_KEPT;
    let mut moved = None;

    if cookie::current(task, slot) != Some(pending.cookie) {
        // That entry has ended. Only an NMI's interrupt keeps the program from having run since.
        if !(pending.forced && unmoved) {
            return Stack::empty(End::StackGone);
        }
    } else if !unmoved && !may_have_been_torn && !is_about_to_step(task, pending) {
        match moved_back(task, pending) {
            Ok(registers) => moved = Some(registers),
            Err(end) => return Stack::empty(end),
        }
    }
    walk(Some(moved.as_deref().unwrap_or(now)))
}

/// Whether a uprobe has only sent the task to the copy of its instruction. The walker undoes that.
#[inline(never)]
fn is_about_to_step(task: &Current, pending: &Pending) -> bool {
    let [ip, rest @ ..] = task.registers().place();
    let [probed, same @ ..] = pending.origin.place;

    rest == same && task.stepped_address(Address(ip)) == Some(Address(probed))
}

/// The registers to walk from, if the task has been moved since the request.
///
/// The kernel moves a task to restart a system call, and to get past a uprobe. Neither changes the
/// stack. Anything else, such as a debugger, may have.
#[cold]
#[inline(never)]
fn moved_back(task: &Current, pending: &Pending) -> Result<KBox<UserRegisters>, End> {
    let (now, place) = (task.registers(), pending.origin.place);
    let is_probed = task.has_hit_uprobes() && now.may_be_probed_at(place);
    let registers = match now.restarts(place) {
        // The place may have been in the uprobes page, and what that stood for is forgotten.
        false if is_probed && pending.origin.interrupted => *now,
        false if !is_probed => return Err(End::StackGone),
        _ => now.moved_to(place),
    };

    KBox::new(registers, alloc::gfp(false)).or(Err(End::NoMemory))
}
