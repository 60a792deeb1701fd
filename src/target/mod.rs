// SPDX-License-Identifier: GPL-2.0

//! A thread as the walker's input: its mappings, its stack, and what uprobes have done to it.
//!
//! The thread is not always the current one, and the walk is not always allowed to wait.

mod arch;
pub(crate) mod atomic;
pub(crate) mod budget;
mod file;
mod file_pages;
pub(crate) mod mapping;
pub(crate) mod memory;
pub(crate) mod prepare;
pub(crate) mod process;
pub(crate) mod recent;
pub(crate) mod rules;
pub(crate) mod sleeping;
pub(crate) mod space;
mod uprobes;
