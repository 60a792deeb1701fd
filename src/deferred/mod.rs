// SPDX-License-Identifier: GPL-2.0

//! Requests from any context, and their delivery on the way back to user space.

mod cookie;
mod delivery;
mod entry;
#[cfg(not(CONFIG_UNWIND_USER))]
mod epoch;
pub(crate) mod faultable;
mod kept;
mod ledger;
pub(crate) mod lifetime;
pub(crate) mod registry;
pub(crate) mod request;
pub(crate) mod reserve;
mod slot;
pub(crate) mod slots;

/// The ledger's atomics. The model check puts its own in their place.
use crate::sys::atomic;
