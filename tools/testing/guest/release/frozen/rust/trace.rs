// SPDX-License-Identifier: GPL-2.0

//! The stack that a callback is given.

use crate::{
    ffi,
    End,
    Frame, //
};
use core::slice;
use kernel::{
    bindings::unwind_stacktrace,
    prelude::*, //
};

/// A user stack, innermost frame first, as its tracer's options cut it.
///
/// # Invariants
///
/// `stack` is the argument of a callback of `ustack.ko` that runs in this task for all of `'a`,
/// and `full` is what `ustack_trace_of()` gives for it.
pub struct Trace<'a> {
    stack: &'a ffi::Stack,
    full: *const c_void,
}

impl<'a> Trace<'a> {
    /// Wraps the argument of a callback.
    ///
    /// # Safety
    ///
    /// `stack` must be the very pointer that `ustack.ko` gave to a callback, and that callback
    /// must run in this task for all of `'a`.
    pub unsafe fn from_raw(stack: *const unwind_stacktrace) -> Self {
        // SAFETY: The caller is inside the callback, during which `stack` is valid and constant.
        // INVARIANT: The caller promises the rest.
        unsafe {
            Self {
                stack: &*stack.cast(),
                full: ffi::ustack_trace_of(stack),
            }
        }
    }

    /// The callback's `struct unwind_stacktrace`, for C code. It is valid for `'a`.
    pub fn as_raw(&self) -> *const unwind_stacktrace {
        core::ptr::from_ref(self.stack).cast()
    }

    /// The callback's `struct ustack_trace`, for C code. It is valid for `'a`.
    pub fn as_raw_full(&self) -> *const c_void {
        self.full
    }

    /// The address of each frame.
    pub fn addresses(&self) -> &'a [usize] {
        // An empty trace may have no buffer at all.
        if self.stack.nr == 0 {
            return &[];
        }
        // SAFETY: By the type invariant, `entries` holds `nr` addresses for all of `'a`.
        unsafe { slice::from_raw_parts(self.stack.entries, self.stack.nr as usize) }
    }

    /// Why there are no more frames.
    pub fn end(&self) -> End {
        // SAFETY: By the type invariant, we are inside the callback that `full` belongs to.
        End::from_raw(unsafe { ffi::ustack_trace_end(self.full) })
    }

    /// All that is known of the frame whose address is `self.addresses()[index]`.
    pub fn frame(&self, index: usize) -> Option<Frame> {
        let index = index.try_into().ok()?;
        let mut frame = Frame::default();
        // SAFETY: By the type invariant, we are inside the callback that `full` belongs to.
        // `frame` has the size stated, and any bytes are valid for it.
        let status =
            unsafe { ffi::ustack_trace_frame(self.full, index, &mut frame, size_of::<Frame>()) };
        (status == 0).then_some(frame)
    }

    /// All that is known of each frame.
    pub fn frames(&self) -> impl Iterator<Item = Frame> + use<'_, 'a> {
        (0..self.addresses().len()).map_while(|index| self.frame(index))
    }
}
