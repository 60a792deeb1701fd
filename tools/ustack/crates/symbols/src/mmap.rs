// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Mapping files that their owners may truncate at any time.

use std::fs::File;
use std::sync::Once;

use memmap2::{Mmap, MmapOptions};

use ustack_probes::sys::page_size;

/// Puts zeros in the place of a page that its file no longer has.
extern "C" fn fill_in(number: i32, info: *mut libc::siginfo_t, _: *mut libc::c_void) {
    let size = page_size();
    let flags = libc::MAP_FIXED | libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;

    // SAFETY: The kernel passes a valid `siginfo_t`. The page that is replaced could not be read.
    unsafe {
        let page = (*info).si_addr().map_addr(|address| address & !(size - 1));

        if (*info).si_code != libc::BUS_ADRERR
            || libc::mmap(page, size, libc::PROT_READ, flags, -1, 0) == libc::MAP_FAILED
        {
            libc::signal(number, libc::SIG_DFL);
            libc::raise(number);
        }
    }
}

/// The bytes of `file`. Those that it loses read as zeros, from now on in all mappings.
pub fn map(file: &File) -> Option<Mmap> {
    static HANDLER: Once = Once::new();

    // SAFETY: Zeros are a valid `sigaction`, and the handler only makes system calls.
    HANDLER.call_once(|| unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = fill_in as usize;
        action.sa_flags = libc::SA_SIGINFO;
        libc::sigaction(libc::SIGBUS, &action, std::ptr::null_mut());
    });
    // The kernel writes uprobes' breakpoints into a private mapping, even one that cannot be
    // executed. But FUSE with `direct_io` allows no other.
    let options = MmapOptions::new();
    // SAFETY: Not quite promised: another program could write to the file meanwhile. It is only
    // parsed, with checks, and callers skip files that have changed since they were mapped.
    unsafe { (options.map(file)).or_else(|_| options.map_copy_read_only(file)) }.ok()
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::os::fd::FromRawFd;

    use super::*;

    #[test]
    fn a_file_that_is_truncated_reads_as_zeros() {
        // SAFETY: The descriptor is new.
        let mut file = unsafe { File::from_raw_fd(libc::memfd_create(c"binary".as_ptr(), 0)) };
        let page = page_size();
        file.write_all(&vec![7; 3 * page]).unwrap();
        let bytes = map(&file).unwrap();

        file.set_len(page as u64).unwrap();
        assert_eq!(bytes[..], [vec![7; page], vec![0; 2 * page]].concat());
    }
}
