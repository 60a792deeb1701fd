// SPDX-License-Identifier: GPL-2.0

//! Times the walker beside framehop and libunwind, on a real program's stacks.
//!
//! Preloaded into a program of one thread, this copies its stack on a timer. When the program exits,
//! each copy is put back where it was and walked there, since libunwind is fast only in its own
//! process. The last line on standard error then has the figures, as a JSON object.

mod files;
mod record;
mod replay;
mod walkers;

use std::fs::File;
use std::io::Write;
use std::os::fd::AsFd;
use std::sync::OnceLock;

/// The process that is measured, and its standard error, which some programs close.
static REPORT: OnceLock<(u32, File)> = OnceLock::new();

#[used]
#[link_section = ".init_array"]
static START: extern "C" fn() = start;

extern "C" fn start() {
    let stderr = std::io::stderr().as_fd().try_clone_to_owned().unwrap();

    REPORT.set((std::process::id(), stderr.into())).unwrap();
    // SAFETY: The library is never unloaded.
    assert_eq!(unsafe { libc::atexit(leave_stack) }, 0);
    record::start();
}

extern "C" fn leave_stack() {
    if REPORT.get().unwrap().0 != std::process::id() {
        return;
    }
    let top = vec![0u128; 1 << 16].leak().as_mut_ptr_range().end;

    // SAFETY: The new stack is aligned and is never freed, and nothing returns to the old one.
    unsafe { std::arch::asm!("mov rsp, {}", "call {}", in(reg) top, sym finish, options(noreturn)) }
}

extern "C" fn finish() -> ! {
    let samples = record::stop();
    // SAFETY: The only thread has left the program's stack for good.
    let figures = unsafe { replay::measure(samples) };

    writeln!(&REPORT.get().unwrap().1, "\n{figures}").unwrap();
    // SAFETY: It has no requirements.
    unsafe { libc::_exit(0) }
}
