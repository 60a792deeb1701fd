// SPDX-License-Identifier: GPL-2.0

//! What the processor adds to a thread that is walked.

mod x86;

pub(super) use x86::*;
