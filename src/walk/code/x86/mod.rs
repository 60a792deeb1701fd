// SPDX-License-Identifier: GPL-2.0 OR MIT

//! x86-64, and 32-bit processes on it.

mod ahead;
mod behind;
mod decode;
mod effect;
mod glance;
mod guess;
mod idioms;
mod layout;
mod opcodes;
mod path;
mod planted;
mod prologues;
mod reader;
mod repair;
mod signal;
mod sweep;
mod visited;

pub use decode::{instruction_len, MAX_INSTRUCTION_LEN};
pub use glance::{changes_frame, glance};
pub use guess::{guess, Scratch};
pub use idioms::{clone_call, entry_code, MAX_ENTRY_CODE};
pub use planted::{call_distance, follows_call, returns_at_once, rule as planted, starts_context};
pub use prologues::keeps_frame_pointers;
pub(in crate::walk) use repair::{mark_doubts, repair};
pub(in crate::walk) use sweep::sweep;
