// SPDX-License-Identifier: GPL-2.0

//! Compiles tables for atomic walks, which cannot do it themselves.
//!
//! A rule that a walk has lacked comes first. Then the rest of its file is compiled, and so are the
//! files that processes map while a tracer asks for that. Once a second the worker also checks that
//! those files still have their tables.

mod census;
mod credit;
pub(crate) mod inbox;
pub(crate) mod pressure;
mod watch;
pub(crate) mod worker;
