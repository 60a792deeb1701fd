// SPDX-License-Identifier: GPL-2.0

//! The kernel module's walker, built for the host.

#![warn(missing_docs, rust_2018_idioms, unreachable_pub)]
#![warn(clippy::cast_lossless, clippy::ignored_unit_patterns)]

#[path = "../../../../src/walk/mod.rs"]
pub mod walk;

mod image;
pub mod model;
pub mod process;
pub mod properties;
mod rules;
pub mod walks;

pub use image::{Bytes, Image};
