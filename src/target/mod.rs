// SPDX-License-Identifier: GPL-2.0

//! A thread as the walker's input: its mappings, its stack, and what uprobes have done to it.
//!
//! The thread is not always the current one, and the walk is not always allowed to wait.

mod arch;
pub(crate) mod budget;
pub(crate) mod code;
mod file;
mod file_pages;
mod generated;
pub(crate) mod known;
pub(crate) mod mapping;
pub(crate) mod meter;
pub(crate) mod pages;
pub(crate) mod prepare;
pub(crate) mod process;
pub(crate) mod recent;
pub(crate) mod space;
pub(crate) mod stack;
mod uprobes;
