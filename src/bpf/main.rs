// SPDX-License-Identifier: GPL-2.0

//! Deferred user stacks for BPF programs, tracefs and perf.
//!
//! All BPF programs share one tracer, so each cookie is delivered once however many asked.
//! `include/uapi/linux/ustack_bpf.h` declares what they see.

mod events;
mod kfuncs;

use core::{
    ptr,
    sync::atomic::{
        AtomicPtr,
        Ordering, //
    },
};
use events::Events;
use kernel::{
    error::to_result,
    prelude::*, //
};
use ustack::{
    AtomicWalks,
    Cookie,
    Options,
    Registration,
    Trace,
    Tracer, //
};

module! {
    type: UstackBpf,
    name: "ustack_bpf",
    authors: ["The ustack developers"],
    description: "Deferred user stacks for BPF programs",
    license: "GPL",
}

unsafe extern "C" {
    safe fn ustack_bpf_register_kfuncs() -> c_int;
}

/// A tracer that requests along with [`Events`], so that their shared walk records stack pointers.
struct WantsStackPointers;

impl Tracer for WantsStackPointers {
    fn deliver(&self, _trace: &Trace<'_>, _cookie: Cookie) {}
}

#[pin_data]
struct Tracers {
    #[pin]
    events: Registration<Events>,
    #[pin]
    stack_pointers: Registration<WantsStackPointers>,
}

/// Points at the module's registrations whenever a kfunc can run.
///
/// A program can be loaded only once the module is live, and then keeps the module in.
static TRACERS: AtomicPtr<Tracers> = AtomicPtr::new(ptr::null_mut());

struct UstackBpf {
    _tracers: Pin<KBox<Tracers>>,
    _atomic_walks: AtomicWalks,
}

impl kernel::Module for UstackBpf {
    fn init(_module: &'static ThisModule) -> Result<Self> {
        let atomic_walks = AtomicWalks::new()?;
        let init = try_pin_init!(Tracers {
            events <- Registration::new(Events, Options::new()),
            stack_pointers <- Registration::new(
                WantsStackPointers,
                Options::new().stack_pointers(),
            ),
        });
        let tracers = KBox::pin_init(init, GFP_KERNEL)?;

        TRACERS.store(ptr::from_ref(&*tracers).cast_mut(), Ordering::Release);
        to_result(ustack_bpf_register_kfuncs())?;
        Ok(Self {
            _tracers: tracers,
            _atomic_walks: atomic_walks,
        })
    }
}

/// `bpf_ustack_request_with()`.
///
/// # Safety
///
/// Only a BPF program may call this.
#[no_mangle]
unsafe extern "C" fn ustack_bpf_request(flags: u32) -> u64 {
    // SAFETY: A kfunc is running, so `TRACERS` points at the registrations.
    let tracers = unsafe { &*TRACERS.load(Ordering::Acquire) };

    match flags {
        0 => {}
        kfuncs::STACK_POINTERS if tracers.stack_pointers.request().is_ok() => {}
        _ => return 0,
    }
    (tracers.events)
        .request()
        .map_or(0, |request| request.cookie().as_raw())
}
