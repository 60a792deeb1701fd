// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Asking `/proc/PID/maps` for executable mappings, of a process that may never let it answer.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::iter;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use super::{open_regular, Pid, Range};
use ustack_probes::sys::map_page;
use ustack_profile::text;

/// How long to wait for a process that may hold its `mmap_lock` for good.
const TIMEOUT: Duration = Duration::from_secs(3);
/// The same, where there is another way to the answer.
const SHORT_TIMEOUT: Duration = Duration::from_millis(300);

const PROCMAP_QUERY: libc::Ioctl = 0xc068_6611;
const PROCMAP_QUERY_VMA_EXECUTABLE: u64 = 4;
const PROCMAP_QUERY_COVERING_OR_NEXT_VMA: u64 = 0x10;

/// `struct procmap_query`.
#[derive(Default)]
#[repr(C)]
struct Query {
    size: u64,
    flags: u64,
    address: u64,
    start: u64,
    end: u64,
    permissions: u64,
    page_size: u64,
    offset: u64,
    inode: u64,
    device: [u32; 2],
    name_size: u32,
    build_id_size: u32,
    name: u64,
    build_id: u64,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Listed {
    pub range: Range,
    /// As `stat` encodes it.
    pub device: u64,
    /// 0 if there is no file.
    pub inode: u64,
    pub path: PathBuf,
}

impl Listed {
    /// Whether the file is the one that the process executed.
    pub fn is_program_of(&self, pid: Pid) -> bool {
        fs::read_link(pid.path("exe")).is_ok_and(|program| program == self.path)
    }
}

fn in_time<T: Send + 'static>(
    timeout: Duration,
    ask: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    let (sender, receiver) = mpsc::channel();

    thread::Builder::new().spawn(move || sender.send(ask()))?;
    receiver
        .recv_timeout(timeout)
        .or(Err(ErrorKind::TimedOut))?
}

/// Asks about one mapping. This needs no lock on the others, so a hung process answers too.
///
/// # Safety
///
/// The buffers of `query` must be as large as it says.
unsafe fn ask(maps: &File, query: &mut Query) -> io::Result<()> {
    query.size = size_of::<Query>() as u64;

    // SAFETY: `query` is a `struct procmap_query`, and the caller vouches for its buffers.
    match unsafe { libc::ioctl(maps.as_raw_fd(), PROCMAP_QUERY, query) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// The executable mapping that `address` and `flags` pick, if the process has one.
fn executable(maps: &File, address: u64, flags: u64) -> io::Result<Option<Listed>> {
    let mut name = [0; libc::PATH_MAX as usize];
    let mut query = Query {
        flags: flags | PROCMAP_QUERY_VMA_EXECUTABLE,
        address,
        name_size: name.len() as u32,
        name: name.as_mut_ptr() as u64,
        ..Query::default()
    };

    // SAFETY: The one buffer is as large as the query says.
    while let Err(error) = unsafe { ask(maps, &mut query) } {
        match error.raw_os_error() {
            Some(libc::ENOENT) => return Ok(None),
            // The file can still be opened through its mapping.
            Some(libc::ENAMETOOLONG) if query.name != 0 => (query.name, query.name_size) = (0, 0),
            _ => return Err(error),
        }
    }
    Ok(Some(Listed {
        range: Range {
            start: query.start,
            end: query.end,
            offset: query.offset,
        },
        device: libc::makedev(query.device[0], query.device[1]),
        inode: query.inode,
        path: OsStr::from_bytes(text::until_zero(&name)).into(),
    }))
}

pub fn all(pid: Pid) -> Vec<Listed> {
    let list = move || {
        let maps = File::open(pid.path("maps"))?;
        let from = |address| executable(&maps, address, PROCMAP_QUERY_COVERING_OR_NEXT_VMA).ok()?;

        Ok(iter::successors(from(0), |last| from(last.range.end)).collect())
    };

    in_time(TIMEOUT, list).unwrap_or_default()
}

/// The executable mapping around `address`.
pub fn around(pid: Pid, address: u64) -> io::Result<Option<Listed>> {
    in_time(TIMEOUT, move || {
        executable(&File::open(pid.path("maps"))?, address, 0)
    })
}

/// Whether the process's `mmap_lock` can be had, as [`Pid::map_file`] needs.
pub fn lock_is_free(pid: Pid, range: Range) -> bool {
    let look = move || Ok(fs::read_link(pid.map_file(range)));

    in_time(SHORT_TIMEOUT, look).is_ok()
}

/// The device, the inode number and the build ID of the file that is mapped at `address`.
fn file_at(pid: Pid, address: u64) -> io::Result<([u32; 2], u64, [u8; 20])> {
    let maps = File::open(pid.path("maps"))?;
    let mut build_id = [0; 20];
    let mut query = Query {
        address,
        build_id_size: build_id.len() as u32,
        build_id: build_id.as_mut_ptr() as u64,
        ..Query::default()
    };

    // SAFETY: The one buffer is as large as the query says.
    unsafe { ask(&maps, &mut query) }?;
    Ok((query.device, query.inode, build_id))
}

/// Whether the kernel says the same of the mapping at `range` as of one of ours of `path`.
pub fn maps_like(pid: Pid, range: Range, path: &Path) -> bool {
    let Some(page) = open_regular(path, 0).as_ref().and_then(map_page) else {
        return false;
    };
    let compare = move || {
        let ours = file_at(Pid::ours(), page.as_ptr().addr() as u64)?;
        Ok(ours == file_at(pid, range.start)?)
    };

    in_time(TIMEOUT, compare).unwrap_or(false)
}
