// SPDX-License-Identifier: GPL-2.0

//! The addresses that `unwind_user_faultable` has given for a task.
//!
//! A tracer may use them until the task is back in user space, and not every kernel tells when that
//! is. So their memory is used again, but is not freed before the task exits.

use core::cell::Cell;
use core::ptr::NonNull;

use kernel::prelude::*;

use crate::deferred::ledger::Cookie;
use crate::sys::alloc::{self, Array};

struct Buffer {
    cookie: Cookie,
    addresses: Array<u64>,
    /// The buffer before this, which has at most half its room.
    outgrown: Option<KBox<Buffer>>,
}

#[derive(Default)]
pub(super) struct Kept(Cell<Option<KBox<Buffer>>>);

impl Kept {
    fn with<T>(&self, job: impl FnOnce(&mut Buffer) -> Option<T>) -> Option<T> {
        let mut buffer = self.0.take()?;
        let result = job(&mut buffer);

        self.0.set(Some(buffer));
        result
    }

    /// The addresses, if they are those of the entry `cookie`.
    pub(super) fn get(&self, cookie: Cookie) -> Option<NonNull<[u64]>> {
        self.with(|it| (it.cookie == cookie).then(|| it.addresses.as_mut_slice().into()))
    }

    /// Keeps `addresses` for the entry `cookie`, and gives the copy. Sleeps.
    pub(super) fn set(&self, cookie: Cookie, addresses: &[u64]) -> Result<NonNull<[u64]>> {
        let (len, gfp) = (addresses.len(), alloc::gfp(true));

        if self.with(|it| Some(it.addresses.capacity())) < Some(len) {
            let new = Buffer {
                cookie,
                addresses: Array::with_capacity(len.next_power_of_two(), gfp)?,
                outgrown: None,
            };
            let mut new = KBox::new(new, gfp)?;

            new.outgrown = self.0.take();
            self.0.set(Some(new));
        }
        let copy = self.with(|it| {
            it.cookie = cookie;
            it.addresses.clear();
            it.addresses.extend_from_slice(addresses, gfp).ok()?;
            Some(it.addresses.as_mut_slice().into())
        });

        copy.ok_or(ENOMEM)
    }

    /// Frees all. Does not sleep.
    pub(super) fn clear(&self) {
        drop(self.0.take());
    }
}
