// SPDX-License-Identifier: GPL-2.0

//! Fuzzes `.eh_frame_hdr` and `.eh_frame`.

#![no_main]

use ustack_host::properties::{check_file, wrap, Table};

libfuzzer_sys::fuzz_target!(|table: &[u8]| check_file(&wrap(Table::EhFrame, table)));
