// SPDX-License-Identifier: GPL-2.0

//! What ustack uses of `kernel::sync::Srcu`, which came with Linux 7.3.

use kernel::bindings::{self, srcu_struct};
use kernel::error::to_result;
use kernel::prelude::*;
use kernel::types::{Opaque, ScopeGuard};

use crate::sys::c;

macro_rules! new_srcu {
    ($name:literal) => {
        $crate::sys::compat::Srcu::new()
    };
}
pub(crate) use new_srcu;

/// An SRCU domain.
///
/// # Invariants
///
/// `domain` is initialized.
#[pin_data(PinnedDrop)]
pub(crate) struct Srcu {
    #[pin]
    domain: Opaque<srcu_struct>,
}

impl Srcu {
    pub(crate) fn new() -> impl PinInit<Self, Error> {
        // INVARIANT: There is no `Srcu` unless the call succeeds.
        try_pin_init!(Self {
            // SAFETY: The slot is pinned and writable.
            domain <- Opaque::try_ffi_init(|slot| to_result(unsafe {
                c::ustack_glue_srcu_init(slot)
            })),
        })
    }

    /// Begins a read, which lasts until the result is dropped.
    pub(crate) fn read_lock(&self) -> impl Drop + '_ {
        let domain = self.domain.get();
        // SAFETY: By the invariant.
        let index = unsafe { c::ustack_glue_srcu_enter(domain) };
        // SAFETY: The guard borrows the domain, and its pointer keeps it in this task.
        ScopeGuard::new(move || unsafe { c::ustack_glue_srcu_leave(domain, index) })
    }

    pub(crate) fn synchronize(&self) {
        // SAFETY: By the invariant.
        unsafe { bindings::synchronize_srcu(self.domain.get()) }
    }

    pub(crate) fn synchronize_expedited(&self) {
        // SAFETY: By the invariant.
        unsafe { bindings::synchronize_srcu_expedited(self.domain.get()) }
    }
}

#[pinned_drop]
impl PinnedDrop for Srcu {
    fn drop(self: Pin<&mut Self>) {
        // SAFETY: By the invariant. Readers borrow the domain, so there is none.
        unsafe { bindings::cleanup_srcu_struct(self.domain.get()) }
    }
}
