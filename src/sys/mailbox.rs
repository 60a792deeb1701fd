// SPDX-License-Identifier: GPL-2.0

//! Hands values from any context to a worker, with no lock and no allocation.

use core::cell::UnsafeCell;

use crate::sys::atomic::AtomicU32;
use crate::sys::atomic::Ordering::{Acquire, Relaxed, Release};

const EMPTY: u32 = 0;
const IN_USE: u32 = 1;
const FULL: u32 = 2;

/// # Invariants
///
/// Only who has changed `state` to `IN_USE`, with an acquire, touches `value`, and ends that with a
/// release. Nobody waits for a slot that is in use.
struct Slot<T> {
    state: AtomicU32,
    value: UnsafeCell<Option<T>>,
}

impl<T> Slot<T> {
    /// Runs `job` on the value, if the slot is in the state `wanted`.
    fn with<R>(&self, wanted: u32, job: impl FnOnce(&mut Option<T>) -> R) -> Option<R> {
        // Looking first leaves the cache line shared.
        if self.state.load(Relaxed) != wanted {
            return None;
        }
        (self
            .state
            .compare_exchange(wanted, IN_USE, Acquire, Relaxed))
        .ok()?;
        // SAFETY: By the invariant.
        let value = unsafe { &mut *self.value.get() };
        let result = job(value);

        self.state
            .store(if value.is_some() { FULL } else { EMPTY }, Release);
        Some(result)
    }
}

/// Room for `N` values, which come out in no particular order.
pub(crate) struct Mailbox<T, const N: usize>([Slot<T>; N]);

// SAFETY: By the slots' invariant, one thread at a time has a value.
unsafe impl<T: Send, const N: usize> Sync for Mailbox<T, N> {}

impl<T, const N: usize> Mailbox<T, N> {
    pub(crate) const fn new() -> Self {
        Self(
            [const {
                Slot {
                    state: AtomicU32::new(EMPTY),
                    value: UnsafeCell::new(None),
                }
            }; N],
        )
    }

    /// Puts what `make` gives into the `part` with this number, of parts of `len` slots. False if that
    /// is full.
    ///
    /// No value is made in vain, and none is dropped.
    pub(crate) fn put(&self, part: usize, len: usize, make: impl Fn() -> T) -> bool {
        (self.0.chunks(len).nth(part).unwrap_or_default().iter())
            .any(|slot| slot.with(EMPTY, |value| *value = Some(make())).is_some())
    }

    /// Takes what is there, in one pass.
    pub(crate) fn drain(&self) -> impl Iterator<Item = T> + '_ {
        (self.0.iter()).filter_map(|slot| slot.with(FULL, Option::take)?)
    }

    /// How many values are there, or on their way in or out.
    pub(crate) fn len(&self) -> usize {
        let states = self.0.iter().map(|slot| slot.state.load(Relaxed));

        states.filter(|&state| state != EMPTY).count()
    }
}
