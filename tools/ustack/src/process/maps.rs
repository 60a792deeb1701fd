// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Asking `/proc/PID/maps` for executable mappings, of a process that may never let it answer.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use super::{Pid, Range};
use crate::text;

/// How long to wait for a process that may hold its `mmap_lock` for good.
const PATIENCE: Duration = Duration::from_secs(3);

const PROCMAP_QUERY: libc::Ioctl = 0xc068_6611;
const PROCMAP_QUERY_VMA_EXECUTABLE: u64 = 4;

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
    /// 0 if there is no file.
    pub inode: u64,
    pub path: PathBuf,
}

fn in_time<T: Send + 'static>(
    ask: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    let (sender, receiver) = mpsc::channel();

    thread::Builder::new().spawn(move || sender.send(ask()))?;
    receiver
        .recv_timeout(PATIENCE)
        .or(Err(ErrorKind::TimedOut))?
}

fn parse_line(line: &[u8]) -> Option<Listed> {
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let mut field = || std::str::from_utf8(fields.next()?).ok();
    let hex = |digits| u64::from_str_radix(digits, 16).ok();

    let (start, end) = field()?.split_once('-')?;
    field().filter(|permissions| permissions.contains('x'))?;
    Some(Listed {
        range: Range {
            start: hex(start)?,
            end: hex(end)?,
            offset: hex(field()?)?,
        },
        inode: field().and(field())?.parse().ok()?,
        path: OsStr::from_bytes(fields.next().unwrap_or_default().trim_ascii_start()).into(),
    })
}

pub fn all(pid: Pid) -> Vec<Listed> {
    let maps = in_time(move || fs::read(pid.path("maps"))).unwrap_or_default();

    maps.split(|&byte| byte == b'\n')
        .filter_map(parse_line)
        .collect()
}

/// The mapping around `address`. This needs no lock on the others, so a hung process answers too.
pub fn around(pid: Pid, address: u64) -> io::Result<Option<Listed>> {
    in_time(move || {
        let maps = File::open(pid.path("maps"))?;
        let mut name = [0; libc::PATH_MAX as usize];
        let mut query = Query {
            size: size_of::<Query>() as u64,
            flags: PROCMAP_QUERY_VMA_EXECUTABLE,
            address,
            name_size: name.len() as u32,
            name: name.as_mut_ptr() as u64,
            ..Query::default()
        };

        // SAFETY: `query` is a `struct procmap_query` whose one buffer is as large as it says.
        if unsafe { libc::ioctl(maps.as_raw_fd(), PROCMAP_QUERY, &mut query) } < 0 {
            let error = io::Error::last_os_error();
            return (error.kind() == ErrorKind::NotFound)
                .then_some(None)
                .ok_or(error);
        }
        Ok(Some(Listed {
            range: Range {
                start: query.start,
                end: query.end,
                offset: query.offset,
            },
            inode: query.inode,
            path: OsStr::from_bytes(text::until_zero(&name)).into(),
        }))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_executable_lines_are_read() {
        let code = parse_line(b"1000-3000 r-xp 00002000 08:01 77     /opt/my app").unwrap();
        let Range { start, end, offset } = code.range;

        assert_eq!(
            (start, end, offset, code.inode),
            (0x1000, 0x3000, 0x2000, 77)
        );
        assert_eq!(code.path, PathBuf::from("/opt/my app"));
        assert_eq!(parse_line(b"1000-3000 rw-p 00000000 00:00 0 "), None);
    }
}
