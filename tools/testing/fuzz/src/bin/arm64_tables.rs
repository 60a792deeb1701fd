// SPDX-License-Identifier: GPL-2.0

//! Fuzzes arm64's tables and its walk. The first byte says what the rest of the input is.

#![no_main]

use ustack_host::properties::{check_file, wrap, Table};
use ustack_host::walks::check_walk_among;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let Some((kind, rest)) = input.split_first() {
        // `../../run` has the same order in `ARM64_KINDS`.
        match kind % 4 {
            0 => check_file(rest),
            1 => check_file(&wrap(Table::EhFrame, rest)),
            2 => check_file(&wrap(Table::SFrame, rest)),
            _ => drop(check_walk_among(&[], rest)),
        }
    }
});
