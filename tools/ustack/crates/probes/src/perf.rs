// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Opening perf events.

use std::io;
use std::os::fd::{FromRawFd, OwnedFd, RawFd};

use libbpf_rs::libbpf_sys::{self as sys, perf_event_attr};

/// What an event watches.
#[derive(Clone, Copy)]
pub enum On {
    /// One thread, on any CPU.
    Thread(u32),
    /// Every task, on one CPU.
    Cpu(usize),
}

/// Opens an event, which starts disabled.
pub fn open(mut attr: perf_event_attr, on: On) -> io::Result<OwnedFd> {
    let flags = libc::c_ulong::from(sys::PERF_FLAG_FD_CLOEXEC);
    let (tid, cpu) = match on {
        On::Thread(tid) => (tid as i32, -1),
        On::Cpu(cpu) => (-1, cpu as i32),
    };
    attr.size = size_of::<perf_event_attr>() as u32;
    attr.set_disabled(1);

    // SAFETY: `attr` is a `struct perf_event_attr` that states its own size.
    match unsafe { libc::syscall(libc::SYS_perf_event_open, &attr, tid, cpu, -1, flags) } {
        // SAFETY: The descriptor is new, and so ours.
        fd @ 0.. => Ok(unsafe { OwnedFd::from_raw_fd(fd as RawFd) }),
        _ => Err(io::Error::last_os_error()),
    }
}
