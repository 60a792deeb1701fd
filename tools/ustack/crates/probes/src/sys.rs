// SPDX-License-Identifier: GPL-2.0 OR MIT

//! System calls that several crates make.

use std::fs::File;
use std::os::fd::RawFd;
use std::time::Duration;

use memmap2::{Mmap, MmapOptions};

/// Safe in a signal handler.
pub fn page_size() -> usize {
    // SAFETY: The call takes no pointers.
    unsafe { libc::getauxval(libc::AT_PAGESZ) as usize }
}

/// Maps the first page of `file`, for the kernel to tell us about. Nothing reads it.
pub fn map_page(file: &File) -> Option<Mmap> {
    // SAFETY: The bytes may change, but no caller looks at them.
    unsafe { MmapOptions::new().len(page_size()).map_copy_read_only(file) }.ok()
}

/// Waits for input on any of `fds`, and tells which have some. Negative ones are ignored.
pub fn poll<const N: usize>(fds: [RawFd; N], timeout: Duration) -> [bool; N] {
    let mut fds = fds.map(|fd| libc::pollfd {
        fd,
        events: libc::POLLIN,
        revents: 0,
    });
    let milliseconds = timeout.as_micros().div_ceil(1000) as i32;

    // SAFETY: `fds` has `N` elements.
    unsafe { libc::poll(fds.as_mut_ptr(), N as libc::nfds_t, milliseconds) };
    fds.map(|fd| fd.revents != 0)
}
