// SPDX-License-Identifier: GPL-2.0

//! Fuzzes arm64's decoder, and the analysis of code that has no table.

#![no_main]

libfuzzer_sys::fuzz_target!(|code: &[u8]| ustack_host::properties::check_code(code));
