// SPDX-License-Identifier: GPL-2.0

//! What is known of one file, and the cache of that.

pub(crate) mod cache;
pub(crate) mod failures;
pub(crate) mod quota;
pub(crate) mod rules;
