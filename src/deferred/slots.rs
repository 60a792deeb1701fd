// SPDX-License-Identifier: GPL-2.0

//! The table that finds each traced task's slot.
//!
//! A task adds its own slot, without a lock, at the head of a chain, and removes it as it exits,
//! under a lock. Readers need RCU alone. The task's address is only ever compared, and the slot is
//! gone before that address can be another task's.

use core::cell::Cell;
use core::iter;
use core::ptr::{self, NonNull};

use kernel::bindings;
use kernel::prelude::*;
use kernel::sync::{global_lock, rcu};
use kernel::types::Opaque;

use crate::deferred::cookie;
use crate::deferred::ledger::{Ledger, Tracers};
use crate::deferred::reserve::{self, Room};
use crate::deferred::slot::{Link, Slot, Work};
use crate::sys::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use crate::sys::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use crate::sys::c;
use crate::sys::cpu::ThisCpu;
use crate::sys::sync;
use crate::sys::task::Current;

const BUCKET_BITS: u32 = 15;

static BUCKETS: [Link; 1 << BUCKET_BITS] = [const { Link::new(ptr::null_mut()) }; 1 << BUCKET_BITS];
static COUNT: AtomicUsize = AtomicUsize::new(0);
static CLOSING: AtomicBool = AtomicBool::new(false);

global_lock! {
    // SAFETY: `Slots::new` initialises it, before any request.
    unsafe(uninit) static REMOVAL: SpinLock<()> = ();
}

#[inline(always)]
fn bucket(task: *mut bindings::task_struct) -> &'static Link {
    let index = (task as u64).wrapping_mul(0x61c8_8646_80b5_83eb) >> (64 - BUCKET_BITS);

    // SAFETY: The shift leaves `BUCKET_BITS` bits.
    unsafe { BUCKETS.get_unchecked(index as usize) }
}

/// The slots from `first` on.
///
/// # Safety
///
/// `first` was read from the table in an RCU section, or under [`REMOVAL`], that lasts while the
/// slots of other tasks are used.
#[inline(always)]
unsafe fn chain<'a>(first: *mut Slot) -> impl Iterator<Item = &'a Slot> {
    let mut link = first;

    iter::from_fn(move || {
        // SAFETY: A slot is freed a grace period after its removal, which takes the lock.
        let slot = unsafe { link.as_ref() }?;
        link = slot.next.load(Acquire);
        Some(slot)
    })
}

/// The current task's slot, if it has one. It lasts until the task calls [`remove`].
#[inline(always)]
pub(super) fn find<'a>(task: &'a Current, _cpu: &ThisCpu) -> Option<&'a Slot> {
    // SAFETY: With preemption off this is an RCU section.
    unsafe { find_in_chain(task) }
}

/// # Safety
///
/// The caller is in an RCU section.
#[inline(always)]
unsafe fn find_in_chain(task: &Current) -> Option<&Slot> {
    let task = task.as_ptr();

    // SAFETY: By the caller's guarantee.
    unsafe { chain(bucket(task).load(Acquire)) }.find(|slot| slot.task == task)
}

/// As [`find`], for task context.
#[inline(always)]
pub(super) fn own(task: &Current) -> Option<&Slot> {
    // Most tasks are not traced, and find their chain empty.
    match bucket(task.as_ptr()).load(Relaxed).is_null() {
        true => None,
        false => search(task),
    }
}

#[inline(never)]
fn search(task: &Current) -> Option<&Slot> {
    let _rcu = rcu::read_lock();

    // SAFETY: The guard is held.
    unsafe { find_in_chain(task) }
}

/// Gives the current task a slot in `room`, with `work` as its task work, unless a nested request
/// has just given it one.
///
/// # Safety
///
/// The caller is in an RCU section. The task is not exiting, or else the caller queues the work.
#[cold]
#[inline(never)]
pub(super) unsafe fn add(task: &Current, room: Room, work: Work) -> &Slot {
    let task = task.as_ptr();
    let head = bucket(task);
    let new = room.as_ptr();
    let slot = Slot {
        work: Opaque::new(bindings::callback_head {
            next: ptr::null_mut(),
            func: Some(work),
        }),
        next: Link::default(),
        task,
        ledger: Ledger::default(),
        cookie: cookie::State::default(),
        captured: Cell::new(None),
        kept: Default::default(),
    };
    // SAFETY: The room is for a slot, and nobody else has it.
    let slot = unsafe {
        new.write(slot);
        &*new
    };

    // Each further round means that another task's slot came or went.
    let mut first = head.load(Acquire);
    loop {
        // SAFETY: By the caller's guarantee.
        if let Some(theirs) = unsafe { chain(first) }.find(|slot| slot.task == task) {
            reserve::discard(room);
            return theirs;
        }
        slot.next.store(first, Relaxed);
        match head.compare_exchange(first, new, AcqRel, Acquire) {
            Ok(_) => break,
            Err(now) => first = now,
        }
    }
    COUNT.fetch_add(1, Relaxed);
    slot
}

/// Takes `slot` out of the table, if it is there. The caller holds [`REMOVAL`].
fn unlink(slot: &Slot) {
    let head = bucket(slot.task);
    let this = ptr::from_ref(slot).cast_mut();
    let next = slot.next.load(Acquire);

    if let Err(first) = head.compare_exchange(this, next, AcqRel, Acquire) {
        // SAFETY: The lock is held.
        match unsafe { chain(first) }.find(|before| before.next.load(Relaxed) == this) {
            Some(before) => before.next.store(next, Release),
            None => return,
        }
    }
    COUNT.fetch_sub(1, Relaxed);
}

/// Frees the current task's slot.
///
/// # Safety
///
/// The task makes no more requests, the work is not queued, and the slot is not used again.
pub(super) unsafe fn remove(slot: NonNull<Slot>) {
    // SAFETY: The slot is alive until the end of this function.
    let own = unsafe { slot.as_ref() };

    let lock = REMOVAL.lock();
    unlink(own);
    drop(lock);
    own.clear();
    // SAFETY: It is a `kmalloc` object that starts with an unused head, and cannot be found again.
    unsafe { c::ustack_glue_free_rcu(slot.as_ptr().cast()) };
}

/// Whether the module is being unloaded, so that task work must do nothing but remove its slot.
#[inline(always)]
pub(super) fn is_closing() -> bool {
    CLOSING.load(Relaxed)
}

/// Clears a cancelled tracer from every slot.
pub(super) fn forget(tracer: Tracers) {
    for head in BUCKETS.iter().filter(|head| !head.load(Relaxed).is_null()) {
        let _rcu = rcu::read_lock();

        // SAFETY: The guard is held.
        unsafe { chain(head.load(Acquire)) }.for_each(|slot| slot.ledger.forget(tracer));
    }
}

/// How many slots there are, and the bytes that they take.
pub(crate) fn size() -> (usize, usize) {
    let count = COUNT.load(Relaxed);

    (count, count.saturating_mul(reserve::SLOT_BYTES))
}

/// The table. Requests are possible while it exists.
pub(crate) struct Slots(());

impl Slots {
    /// # Safety
    ///
    /// Is called once. When the result is dropped, no tracer and no hook is left.
    pub(crate) unsafe fn new() -> Self {
        // SAFETY: By the caller's guarantee.
        unsafe {
            REMOVAL.init();
            c::ustack_glue_start_cookie_counts();
        }
        Self(())
    }
}

impl Drop for Slots {
    /// Waits for no sleeper: work that is still queued is left to free its own slot, by calling
    /// `kfree` in place of this module.
    fn drop(&mut self) {
        // It takes one pointer, as work does, and the kernel is built without CFI.
        let free = bindings::kfree as *mut c_void;

        CLOSING.store(true, Relaxed);
        // Afterwards work does nothing but remove its slot.
        sync::synchronize_tasks();

        for head in BUCKETS.iter().filter(|head| !head.load(Relaxed).is_null()) {
            let _lock = REMOVAL.lock();

            // SAFETY: The lock is held.
            while let Some(slot) = unsafe { chain(head.load(Acquire)) }.next() {
                unlink(slot);
                slot.clear();
                let work = slot.work.get();
                // SAFETY: Nothing adds slots or looks for them any more. One that is queued belongs
                // to its task from this write on, which therefore comes after all our other accesses.
                unsafe {
                    match slot.ledger.is_queued() {
                        true => {
                            AtomicPtr::from_ptr((&raw mut (*work).func).cast()).store(free, Release)
                        }
                        false => c::ustack_glue_free_rcu(work.cast()),
                    }
                }
            }
        }

        // A task that read the old function leaves it meanwhile.
        sync::synchronize_tasks();
    }
}
