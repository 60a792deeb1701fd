// SPDX-License-Identifier: GPL-2.0

//! Registering a tracer, and requesting stacks.

use crate::{
    ffi,
    Options,
    Trace, //
};
use core::{
    convert::Infallible,
    ops::Deref, //
};
use kernel::{
    bindings::{
        unwind_stacktrace,
        unwind_work, //
    },
    container_of,
    error::to_result,
    fmt,
    prelude::*,
    types::Opaque, //
};

/// Names one kernel entry of one task, and so joins requests to their stack.
///
/// It is opaque and not zero. perf's deferred call chains use the same number for that entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(transparent)]
pub struct Cookie(u64);

impl Cookie {
    /// The number that C code and user space see.
    pub const fn as_raw(self) -> u64 {
        self.0
    }
}

impl fmt::Display for Cookie {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_fmt(fmt!("{:#x}", self.0))
    }
}

/// What became of a request that was not refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Request {
    /// Exactly one callback will follow, unless the registration is dropped first.
    Queued(Cookie),
    /// This tracer already has, or had, its callback for this kernel entry.
    Repeated(Cookie),
}

impl Request {
    /// The cookie that the stack comes with, either way.
    pub const fn cookie(self) -> Cookie {
        match self {
            Self::Queued(cookie) | Self::Repeated(cookie) => cookie,
        }
    }
}

/// Something that takes delivery of user stacks.
pub trait Tracer: Sync {
    /// Takes the stack that the current task entered the kernel with.
    ///
    /// This runs in the task that the request was made in, and in many tasks at once. It may sleep
    /// and may request. It must not drop a [`Registration`], which would wait for it.
    fn deliver(&self, trace: &Trace<'_>, cookie: Cookie);
}

/// A [`Tracer`] that is registered with `ustack.ko`.
///
/// Dropping it cancels its requests and sleeps until its running callbacks have returned.
///
/// # Invariants
///
/// `work` is registered, with [`Self::callback`].
#[pin_data(PinnedDrop)]
pub struct Registration<T: Tracer> {
    #[pin]
    tracer: T,
    #[pin]
    work: Opaque<unwind_work>,
}

// SAFETY: Any task may cancel `work`, so only the tracer decides.
unsafe impl<T: Tracer + Send> Send for Registration<T> {}

// SAFETY: Any number of tasks may request with `work` at once, and a `Tracer` is `Sync`.
unsafe impl<T: Tracer> Sync for Registration<T> {}

impl<T: Tracer + 'static> Registration<T> {
    /// Registers `tracer`, which is a value or an initializer that cannot fail. May sleep.
    ///
    /// Fails with `EBUSY` if ustack has as many tracers as it can have.
    pub fn new(tracer: impl PinInit<T, Infallible>, options: Options) -> impl PinInit<Self, Error> {
        Self::try_new(tracer, options)
    }

    /// Like [`Self::new`], for an initializer that can fail.
    pub fn try_new<E>(tracer: impl PinInit<T, E>, options: Options) -> impl PinInit<Self, Error>
    where
        Error: From<E>,
    {
        try_pin_init!(Self {
            tracer <- tracer,
            // INVARIANT: The initializer fails unless `work` is registered.
            work <- Opaque::try_ffi_init(|work: *mut unwind_work| {
                // SAFETY: `work` is pinned, and `drop` cancels it before it goes. `options` is a
                // `struct ustack_opts` that states its own size.
                to_result(unsafe { ffi::ustack_init(work, Some(Self::callback), &options) })
            }),
        })
    }

    /// Asks for the current task's user stack.
    ///
    /// Works in every context, NMIs included, and never sleeps or waits for a lock. Fails with
    /// `EINVAL` if the task has no user stack or is exiting, and with `ENOMEM` if there is no
    /// memory to note the request in.
    #[inline]
    pub fn request(&self) -> Result<Request> {
        let mut cookie = 0;
        // SAFETY: By the type invariant, `work` is registered.
        match unsafe { ffi::unwind_deferred_request(self.work.get(), &mut cookie) } {
            0 => Ok(Request::Queued(Cookie(cookie))),
            1.. => Ok(Request::Repeated(Cookie(cookie))),
            errno => Err(Error::from_errno(errno)),
        }
    }

    /// # Safety
    ///
    /// Only `ustack.ko` may call this, for the `work` of a `Registration<T>`.
    unsafe extern "C" fn callback(
        work: *mut unwind_work,
        stack: *mut unwind_stacktrace,
        cookie: u64,
    ) {
        // SAFETY: `work` is inside a `Self`. That was whole before it could request, and its
        // `drop` waits for this callback.
        let tracer = unsafe { &(*container_of!(Opaque::cast_from(work), Self, work)).tracer };
        // SAFETY: `stack` is this callback's argument, and `trace` does not outlive the callback.
        let trace = unsafe { Trace::from_raw(stack) };
        tracer.deliver(&trace, Cookie(cookie));
    }
}

impl<T: Tracer> Deref for Registration<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.tracer
    }
}

#[pinned_drop]
impl<T: Tracer> PinnedDrop for Registration<T> {
    fn drop(self: Pin<&mut Self>) {
        // SAFETY: By the type invariant, `work` is registered. It is never used again.
        unsafe { ffi::unwind_deferred_cancel(self.work.get()) };
    }
}
