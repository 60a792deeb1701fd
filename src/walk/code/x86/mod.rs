// SPDX-License-Identifier: GPL-2.0 OR MIT

//! x86-64, and 32-bit processes on it.

mod decode;
mod effect;
mod guess;
mod idioms;
mod signal;

pub use decode::{instruction_len, MAX_INSTRUCTION_LEN};
pub use guess::guess;
pub use idioms::{clone_call, in_entry_code, returns_without_frame};
pub use signal::{signal_registers, signal_registers_32};
