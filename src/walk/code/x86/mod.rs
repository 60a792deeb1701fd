// SPDX-License-Identifier: GPL-2.0 OR MIT

//! x86-64, and 32-bit processes on it.

mod ahead;
mod behind;
mod caller;
mod decode;
mod effect;
mod glance;
mod guess;
mod idioms;
mod layout;
mod path;
mod planted;
mod reader;
mod repair;
mod signal;
mod sweep;
mod visited;

pub(in crate::walk) use caller::{exact_sp, interrupted_link, to_goroutine};
pub use decode::{instruction_len, MAX_INSTRUCTION_LEN};
pub use glance::glance;
pub use guess::{guess, guess as guess_in_file, Scratch};
pub use idioms::{clone_call, entry_code, MAX_ENTRY_CODE};
pub use layout::Guess;
pub use planted::{ends_in_call, starts_context};
pub(in crate::walk) use repair::{mark_doubts, repair};
pub use signal::signal_registers;
pub(in crate::walk) use sweep::sweep;
