// SPDX-License-Identifier: GPL-2.0

//! Fuzzes whole walks: the registers, the stack, a table and code without one.

#![no_main]

use ustack_host::walks::check_walk;

libfuzzer_sys::fuzz_target!(|process: &[u8]| drop(check_walk(process)));
