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
    Options,
    Registration, //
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

/// Points at the module's registration whenever a kfunc can run.
///
/// A program can be loaded only once the module is live, and then keeps the module in.
static TRACER: AtomicPtr<Registration<Events>> = AtomicPtr::new(ptr::null_mut());

struct UstackBpf {
    _tracer: Pin<KBox<Registration<Events>>>,
}

impl kernel::Module for UstackBpf {
    fn init(_module: &'static ThisModule) -> Result<Self> {
        let tracer = KBox::pin_init(Registration::new(Events, Options::new()), GFP_KERNEL)?;

        TRACER.store(ptr::from_ref(&*tracer).cast_mut(), Ordering::Release);
        to_result(ustack_bpf_register_kfuncs())?;
        Ok(Self { _tracer: tracer })
    }
}

/// `bpf_ustack_request()`.
///
/// # Safety
///
/// Only a BPF program may call this.
#[no_mangle]
unsafe extern "C" fn ustack_bpf_request() -> u64 {
    // SAFETY: A kfunc is running, so `TRACER` points at the registration.
    let tracer = unsafe { &*TRACER.load(Ordering::Acquire) };

    tracer
        .request()
        .map_or(0, |request| request.cookie().as_raw())
}
