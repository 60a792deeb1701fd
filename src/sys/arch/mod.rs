// SPDX-License-Identifier: GPL-2.0

//! What the kernel's side must know of the processor.

mod x86;

pub(crate) use x86::*;
