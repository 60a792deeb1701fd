// SPDX-License-Identifier: GPL-2.0 OR MIT

//! arm64. Its PLTs, its vDSO and its signal trampoline have no tables, so any program needs this.

mod ahead;
mod behind;
mod decode;
mod go;
mod guess;
mod idioms;
mod path;
mod reader;
mod sweep;

pub use guess::{glance, guess, Scratch};
pub use idioms::{call_distance, clone_call, entry_code, starts_context, MAX_ENTRY_CODE};
pub use idioms::{
    changes_frame, changes_frame as returns_at_once, follows_call, keeps_frame_pointers, planted,
};
pub(in crate::walk) use idioms::{mark_doubts, repair};
pub(in crate::walk) use sweep::sweep;
