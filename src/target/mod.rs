// SPDX-License-Identifier: GPL-2.0

//! A thread as the walker's input.

pub(crate) mod area;
pub(crate) mod budget;
pub(crate) mod file;
pub(crate) mod mapping;
pub(crate) mod pages;
pub(crate) mod process;
pub(crate) mod space;
pub(crate) mod stack;
pub(crate) mod uprobes;
