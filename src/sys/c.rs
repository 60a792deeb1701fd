// SPDX-License-Identifier: GPL-2.0

//! What bindgen makes of `glue.h`.

#![allow(
    clippy::all,
    clippy::undocumented_unsafe_blocks,
    dead_code,
    missing_docs,
    non_camel_case_types,
    unreachable_pub,
    improper_ctypes
)]

use kernel::{bindings::*, ffi};

include!(env!("USTACK_BINDINGS"));
