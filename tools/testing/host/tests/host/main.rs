// SPDX-License-Identifier: GPL-2.0

//! The walker's tests. They run in the toolchain root, and read its programs and libraries.

mod analysis;
mod cache;
mod damage;
mod dialects;
mod dwarf;
mod eh_frame;
mod framed;
mod guess;
mod nospec;
mod sframe;
mod simulator;
mod support;
mod walker;
mod written;
