// SPDX-License-Identifier: GPL-2.0

//! A process as the walker's input: its registers, memory and mappings, and the cache of tables.
//!
//! The process is not always the current one, and the walk is not always allowed to wait.

pub(crate) mod arch;
pub(crate) mod cache;
mod code;
mod failures;
mod live;
mod mapping;
mod memory;
pub(crate) mod options;
mod pages;
pub(crate) mod patience;
mod probes;
mod quota;
mod recent;
pub(crate) mod remote;
mod rules;
mod source;
mod space;
pub(crate) mod stack;
pub(crate) mod thread;
pub(crate) mod workspace;
