// SPDX-License-Identifier: GPL-2.0

//! One file's identity, its compiled table, and the cache of all of them.
//!
//! This layer needs only a few wrappers of `sys`, so the same files are tested on the host.

#![forbid(unsafe_code)]

pub mod cache;
pub mod compile;
mod failures;
pub mod frameless;
pub mod identity;
pub mod load;
pub mod object;
pub mod part;
mod quota;
pub mod table;
mod whole;
