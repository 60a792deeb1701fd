// SPDX-License-Identifier: GPL-2.0

//! x86-64, and 32-bit processes on it.

mod registers;

pub use registers::*;
