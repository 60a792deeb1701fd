// SPDX-License-Identifier: GPL-2.0

//! Safe wrappers over the kernel, and the C that they need. Nearly all unsafe code is here.
//!
//! The C has only what needs the kernel's macros and inline functions. Rust decides what to call.

pub(crate) mod alloc;
pub(crate) mod arch;
pub(crate) mod atomic;
pub(crate) mod c;
pub(crate) mod compat;
pub(crate) mod cpu;
pub(crate) mod file;
mod filesystem;
mod identity;
pub(crate) mod interrupt;
pub(crate) mod mailbox;
pub(crate) mod marks;
pub(crate) mod mm;
pub(crate) mod module;
pub(crate) mod page;
pub(crate) mod percpu;
pub(crate) mod reads;
pub(crate) mod sync;
pub(crate) mod task;
pub(crate) mod task_work;
pub(crate) mod time;
pub(crate) mod user;
mod vma;
