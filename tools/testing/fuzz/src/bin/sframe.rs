// SPDX-License-Identifier: GPL-2.0

//! Fuzzes `.sframe` sections.

#![no_main]

use ustack_host::properties::{check_file, wrap, Table};

libfuzzer_sys::fuzz_target!(|table: &[u8]| check_file(&wrap(Table::SFrame, table)));
