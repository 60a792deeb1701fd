// SPDX-License-Identifier: GPL-2.0

//! The time, and deadlines.

/// The monotonic clock, in nanoseconds. For any context.
pub(crate) fn now() -> u64 {
    // SAFETY: The function has no requirements.
    unsafe { kernel::bindings::ktime_get_mono_fast_ns() }
}

/// A moment by which some work must be over. The default has passed.
#[derive(Clone, Copy, Default)]
pub(crate) struct Deadline(u64);

impl Deadline {
    pub(crate) fn after_millis(millis: u32) -> Self {
        Self(now().wrapping_add(u64::from(millis).wrapping_mul(1_000_000)))
    }

    /// The nanoseconds until it has passed.
    pub(crate) fn remaining(&self) -> u64 {
        self.0.saturating_sub(now())
    }

    pub(crate) fn has_passed(&self) -> bool {
        self.remaining() == 0
    }
}
