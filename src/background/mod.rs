// SPDX-License-Identifier: GPL-2.0

//! Compiles tables for atomic walks, which cannot do that themselves.
//!
//! `inbox` passes misses and new mappings to the `worker`. The worker compiles a missing rule at
//! once, and adds whole files to the list in `watch`, which compiles them and keeps them compiled.
//! `scan` finds the files that processes map, and `credit` limits each user's share of the time.

mod credit;
pub(crate) mod inbox;
mod scan;
pub(crate) mod watch;
pub(crate) mod worker;
