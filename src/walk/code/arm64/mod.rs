// SPDX-License-Identifier: GPL-2.0 OR MIT

//! arm64. Its PLTs, its vDSO and its signal trampoline have no tables, so any program needs this.

mod ahead;
mod behind;
mod caller;
mod decode;
mod go;
mod guess;
mod idioms;
mod path;
mod reader;
mod sweep;

pub use caller::signal_registers;
pub(in crate::walk) use caller::{exact_sp, interrupted_link};
pub(in crate::walk) use go::to_goroutine;
pub use guess::{glance, guess, guess_in_file, Guess, Scratch};
pub use idioms::{clone_call, ends_in_call, entry_code, starts_context, MAX_ENTRY_CODE};
pub(in crate::walk) use idioms::{mark_doubts, repair};
pub(in crate::walk) use sweep::sweep;
