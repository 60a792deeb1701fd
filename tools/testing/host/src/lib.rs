// SPDX-License-Identifier: GPL-2.0

//! The kernel module's walker, tables and cache, built for the host.

#![warn(missing_docs, rust_2018_idioms, unreachable_pub)]
#![warn(clippy::cast_lossless, clippy::ignored_unit_patterns)]

#[path = "../../../../src/walk/mod.rs"]
pub mod walk;

#[path = "../../../../src/binary/mod.rs"]
pub mod binary;

mod image;
pub mod model;
pub mod process;
pub mod properties;
pub mod sys;
pub mod walks;

pub use image::{File, Image};
pub use walk::source::Bytes;
