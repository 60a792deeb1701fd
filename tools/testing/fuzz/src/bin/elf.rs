// SPDX-License-Identifier: GPL-2.0

//! Fuzzes whole ELF files.

#![no_main]

use ustack_host::properties::check_file;

libfuzzer_sys::fuzz_target!(|file: &[u8]| check_file(file));
