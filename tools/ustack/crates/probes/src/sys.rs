// SPDX-License-Identifier: GPL-2.0 OR MIT

//! System calls that several crates make.

use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::os::fd::{AsRawFd, FromRawFd, RawFd};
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

/// Lets one thread end another's [`poll`].
///
/// It avoids `read` and `write`, which users often trace. A call that preempts a traced one is
/// skipped by the kernel, and the summary would count it as lost.
pub struct Bell(File);

impl Bell {
    pub fn new() -> io::Result<Self> {
        // SAFETY: The call takes no pointers.
        match unsafe { libc::eventfd(0, libc::EFD_CLOEXEC | libc::EFD_NONBLOCK) } {
            // SAFETY: The descriptor is new, and so ours.
            fd @ 0.. => Ok(Self(unsafe { File::from_raw_fd(fd) })),
            _ => Err(io::Error::last_os_error()),
        }
    }

    pub fn ring(&self) {
        // This fails only after 2^64 rings.
        let _ = (&self.0).write_vectored(&[IoSlice::new(&1u64.to_ne_bytes())]);
    }

    /// Waits until it rings or `other` has input, and tells whether `other` has.
    pub fn wait(&self, other: RawFd, timeout: Duration) -> bool {
        let [has_rung, has_input] = poll([self.0.as_raw_fd(), other], timeout);

        if has_rung {
            let _ = (&self.0).read_vectored(&mut [IoSliceMut::new(&mut [0; size_of::<u64>()])]);
        }
        has_input
    }
}
