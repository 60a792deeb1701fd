// SPDX-License-Identifier: GPL-2.0

//! The tracers.
//!
//! Each number has an SRCU domain of its own, so a callback that sleeps holds up only the
//! cancelling of its own tracer.

use core::ptr::{self, NonNull};

use kernel::bindings::{self, unwind_work};
use kernel::prelude::*;

use crate::deferred::ledger::Tracers;
use crate::deferred::slots;
use crate::sys::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use crate::sys::atomic::{AtomicI32, AtomicPtr, AtomicU32, AtomicU64};
use crate::sys::compat::{new_srcu, Srcu};
use crate::sys::sync;
use crate::unwind::options::Options;

const MOST: usize = Tracers::BITS as usize;

static TAKEN: AtomicU64 = AtomicU64::new(0);
static TRACERS: [Registered; MOST] = [const { Registered::new() }; MOST];

/// What is known under one number.
struct Registered {
    /// The tracer, while it may be called.
    work: AtomicPtr<unwind_work>,
    /// Made for the number's first tracer, and kept until unloading.
    srcu: AtomicPtr<Srcu>,
    flags: AtomicU32,
    max_stack: AtomicU32,
    stack_skip: AtomicU32,
}

impl Registered {
    const fn new() -> Self {
        Self {
            work: AtomicPtr::new(ptr::null_mut()),
            srcu: AtomicPtr::new(ptr::null_mut()),
            flags: AtomicU32::new(0),
            max_stack: AtomicU32::new(0),
            stack_skip: AtomicU32::new(0),
        }
    }

    #[inline(always)]
    fn srcu(&self) -> Option<&Srcu> {
        // SAFETY: It is null, or pinned until the registry is dropped.
        unsafe { self.srcu.load(Acquire).as_ref() }
    }

    /// The caller has taken this entry's number.
    fn make_srcu(&self) -> Result<&Srcu> {
        if self.srcu().is_none() {
            let srcu = KBox::pin_init(new_srcu!("ustack_tracer"), GFP_KERNEL)?;
            // SAFETY: It is never moved out of its box.
            let srcu = KBox::into_raw(unsafe { Pin::into_inner_unchecked(srcu) });
            self.srcu.store(srcu, Release);
        }
        self.srcu().ok_or(ENOMEM)
    }
}

/// A tracer's number.
#[derive(Clone, Copy)]
pub(crate) struct Number(u32);

/// Holds the number plus one, so that a zeroed tracer has none.
///
/// # Safety
///
/// `work` is valid for `'a`.
#[inline(always)]
unsafe fn number_field<'a>(work: NonNull<unwind_work>) -> &'a AtomicI32 {
    // SAFETY: By the caller's guarantee. Only this module touches the field.
    unsafe { AtomicI32::from_ptr(&raw mut (*work.as_ptr()).bit) }
}

impl Number {
    /// The number of a tracer that is registered.
    ///
    /// # Safety
    ///
    /// `work` is valid.
    #[inline(always)]
    pub(crate) unsafe fn of(work: NonNull<unwind_work>) -> Option<Self> {
        // SAFETY: By the caller's guarantee.
        let number = (unsafe { number_field(work) }.load(Acquire) as u32).wrapping_sub(1);

        (number < Tracers::BITS).then_some(Self(number))
    }

    /// The numbers in a set, lowest first.
    #[inline(always)]
    pub(super) fn each(mut tracers: Tracers) -> impl Iterator<Item = Self> {
        core::iter::from_fn(move || {
            let lowest = (tracers != 0).then(|| Self(tracers.trailing_zeros()));
            tracers &= tracers.wrapping_sub(1);
            lowest
        })
    }

    #[inline(always)]
    pub(super) fn bit(self) -> Tracers {
        Tracers::wrapping_shl(1, self.0)
    }

    #[inline(always)]
    fn entry(self) -> &'static Registered {
        // SAFETY: The remainder is an index.
        unsafe { TRACERS.get_unchecked(self.0 as usize % MOST) }
    }

    /// The options of the tracer that has the number, or last had it.
    #[inline(always)]
    pub(super) fn options(self) -> Options {
        let entry = self.entry();

        Options {
            flags: entry.flags.load(Relaxed),
            max_stack: entry.max_stack.load(Relaxed),
            stack_skip: entry.stack_skip.load(Relaxed),
        }
    }

    /// Runs `job` with the tracer, or with none if it is being cancelled.
    ///
    /// Until `job` returns, the tracer stays valid and no other can make a request as this number.
    #[inline(always)]
    pub(super) fn with_tracer(self, job: impl FnOnce(Option<NonNull<unwind_work>>)) {
        let entry = self.entry();

        if let Some(_reading) = entry.srcu().map(Srcu::read_lock) {
            job(NonNull::new(entry.work.load(Acquire)));
        }
    }
}

/// Registers a tracer. Sleeps.
///
/// # Safety
///
/// `work` is not registered, and stays valid until [`cancel`] has returned.
pub(crate) unsafe fn register(
    work: NonNull<unwind_work>,
    func: bindings::unwind_callback_t,
    options: Result<Options>,
) -> Result {
    // SAFETY: By the caller's guarantee. Whatever fails below, the tracer is left without a number.
    let field = unsafe {
        (*work.as_ptr()).func = func;
        number_field(work)
    };
    field.store(0, Relaxed);
    let options = func.ok_or(EINVAL).and(options)?;

    let take_lowest = |taken: u64| taken.checked_add(1).map(|next| taken | next);
    let before = TAKEN.fetch_update(Acquire, Relaxed, take_lowest);
    let number = Number(before.map_err(|_| EBUSY)?.trailing_ones());
    let entry = number.entry();
    let srcu = entry.make_srcu().inspect_err(|_| release(number))?;

    entry.flags.store(options.flags, Relaxed);
    entry.max_stack.store(options.max_stack, Relaxed);
    entry.stack_skip.store(options.stack_skip, Relaxed);
    entry.work.store(work.as_ptr(), Release);
    // Task work that found no tracer under this number drops the number's pending request. Wait for
    // such work to finish, or it could drop the first request of the new tracer.
    srcu.synchronize_expedited();
    field.store(number.0.wrapping_add(1) as i32, Release);
    Ok(())
}

fn release(number: Number) {
    TAKEN.fetch_and(!number.bit(), AcqRel);
}

/// Cancels a tracer, if it is registered. Sleeps until its callbacks have returned.
///
/// # Safety
///
/// `work` is valid.
pub(crate) unsafe fn cancel(work: NonNull<unwind_work>) {
    // SAFETY: By the caller's guarantee.
    let (number, field) = unsafe { (Number::of(work), number_field(work)) };
    let take_out = |number: &Number| {
        let entry = &number.entry().work;
        (entry.compare_exchange(work.as_ptr(), ptr::null_mut(), AcqRel, Relaxed)).is_ok()
    };
    let Some(number) = number.filter(take_out) else {
        return;
    };

    field.store(-1, Relaxed);
    // Requests run with preemption off, so this outlasts them.
    sync::synchronize_rcu();
    if let Some(srcu) = number.entry().srcu() {
        srcu.synchronize();
    }
    slots::forget(number.bit());
    release(number);
}

/// Frees the SRCU domains, once no task work is left.
pub(crate) struct Registry;

impl Drop for Registry {
    fn drop(&mut self) {
        for entry in &TRACERS {
            if let Some(srcu) = NonNull::new(entry.srcu.swap(ptr::null_mut(), Acquire)) {
                // SAFETY: It came from a box, and has no more readers.
                drop(unsafe { KBox::from_raw(srcu.as_ptr()) });
            }
        }
    }
}
