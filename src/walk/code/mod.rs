// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Reads machine code, where tables are missing or wrong.

mod window;
mod x86;

pub use x86::*;
