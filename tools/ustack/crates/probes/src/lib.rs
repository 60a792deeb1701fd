// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The kernel's side of the `ustack` command.

pub mod bpf;
pub mod device;
pub mod perf;
mod stack;
pub mod sys;
pub mod wire;

pub use stack::{Cut, Frame, UserStack, MAX_DEPTH};
pub use ustack_profile::End;
