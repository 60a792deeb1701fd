// SPDX-License-Identifier: GPL-2.0

//! The atomics of the fast paths.
//!
//! Each operation of the `kernel` crate's is a call into C, which would add a third to a request
//! and to a lookup. So words that only ustack's Rust touches use those of `core`, whose acquire and
//! release are at least as strong as the kernel's. The model check puts its own in their place.

pub(crate) use core::sync::atomic::{
    AtomicBool, AtomicI32, AtomicPtr, AtomicU32, AtomicU64, AtomicUsize, Ordering,
};
