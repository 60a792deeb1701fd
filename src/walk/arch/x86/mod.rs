// SPDX-License-Identifier: GPL-2.0 OR MIT

//! x86-64, and 32-bit processes on it.

mod abi;
mod code;
mod decode;
mod effect;
mod guess;
mod registers;
mod signal;

pub use abi::*;
pub use decode::{instruction_len, MAX_INSTRUCTION_LEN};
pub use guess::guess;
pub use registers::*;
pub use signal::{signal_registers, signal_registers_32, SIGNAL_SP_OFFSET};
