// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What the walker must know of the processor and its ABI.

mod x86;

pub use x86::*;
