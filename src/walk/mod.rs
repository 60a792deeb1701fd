// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Bytes in, frames out.
//!
//! Everything below this module needs `core` alone. It allocates nothing, cannot panic and knows
//! no kernel, so the same files build into `ustack.ko` and into a host crate. Paths in it start
//! with `crate::walk`, and both put it there.

#![deny(unsafe_code)]
#![deny(
    clippy::arithmetic_side_effects,
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::unwrap_used
)]

pub mod arch;
pub mod caller;
pub mod code;
mod cursor;
pub mod fast_path;
pub mod long;
mod lookup;
pub mod machine;
#[expect(unsafe_code, reason = "only assembly can bound speculation")]
pub mod nospec;
pub mod output;
pub mod packed;
pub mod process;
pub mod recent;
pub mod rows;
pub mod rule;
pub mod source;
mod stacks;
mod step;
pub mod tables;
pub mod trace;
pub mod walker;
mod word;
