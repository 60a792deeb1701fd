// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Trace events that are made of uprobes.
//!
//! perf can also make a uprobe by itself, but children cannot inherit an event of that kind.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::{AsRawFd, FromRawFd, RawFd};
use std::path::PathBuf;

use crate::process::path_of;

pub const MOUNTS: [&str; 2] = ["/sys/kernel/tracing", "/sys/kernel/debug/tracing"];
/// The group of the events of all recordings.
const GROUP: &str = "ustack_uprobes";

/// The root folder of tracefs.
pub struct Tracefs(File);

/// Mounts tracefs where only the returned folder leads to it.
fn mount() -> io::Result<File> {
    const CLOEXEC: i32 = 1;
    const FSCONFIG_CMD_CREATE: i32 = 6;

    let file = |result| match result {
        // SAFETY: The descriptor is new, and so ours.
        fd @ 0.. => Ok(unsafe { File::from_raw_fd(fd as RawFd) }),
        _ => Err(io::Error::last_os_error()),
    };
    // SAFETY: The name is a C string.
    let context = file(unsafe { libc::syscall(libc::SYS_fsopen, c"tracefs".as_ptr(), CLOEXEC) })?;
    let fd = context.as_raw_fd();

    // SAFETY: These calls take no pointers but null ones. If the first fails, so does the second.
    file(unsafe {
        libc::syscall(
            libc::SYS_fsconfig,
            fd,
            FSCONFIG_CMD_CREATE,
            0usize,
            0usize,
            0,
        );
        libc::syscall(libc::SYS_fsmount, fd, CLOEXEC, 0)
    })
}

impl Tracefs {
    /// Opens it, and deletes the events that killed recordings have left behind.
    pub fn open() -> io::Result<Self> {
        let mounted = MOUNTS.iter().filter_map(|path| File::open(path).ok());
        let usable = mounted.map(Self).find(|it| it.definitions().is_ok());
        let tracefs = usable.map_or_else(|| mount().map(Self), Ok)?;

        // The kernel keeps an event that is in use, and the lock keeps one that is being made.
        if let Ok(_lock) = tracefs.lock(libc::LOCK_EX | libc::LOCK_NB) {
            let events = fs::read_dir(tracefs.path(&format!("events/{GROUP}")));
            let events: Vec<_> = events.into_iter().flatten().flatten().collect();
            for event in events {
                tracefs.delete(&event.file_name().to_string_lossy());
            }
        }
        tracefs.definitions()?;
        Ok(tracefs)
    }

    fn path(&self, name: &str) -> PathBuf {
        path_of(&self.0).join(name)
    }

    /// Truncating this file would delete everyone's uprobes.
    fn definitions(&self) -> io::Result<File> {
        File::options()
            .append(true)
            .open(self.path("uprobe_events"))
    }

    /// A lock among recordings, which lasts until the file is closed.
    fn lock(&self, operation: i32) -> io::Result<File> {
        let file = self.definitions()?;

        // SAFETY: The call takes no pointers.
        match unsafe { libc::flock(file.as_raw_fd(), operation) } {
            0 => Ok(file),
            _ => Err(io::Error::last_os_error()),
        }
    }

    /// Makes an event of uprobes at `offsets` in `file`. `first_use` gets its ID, and opens it.
    pub fn define<T>(
        &self,
        name: &str,
        file: &File,
        offsets: &[u64],
        first_use: impl FnOnce(u64) -> io::Result<T>,
    ) -> io::Result<T> {
        let mut definitions = self.lock(libc::LOCK_SH)?;
        let path = path_of(file);

        for offset in offsets {
            let line = format!("p:{GROUP}/{name} {}:{offset:#x}\n", path.display());
            definitions.write_all(line.as_bytes())?;
        }
        let id = fs::read_to_string(self.path(&format!("events/{GROUP}/{name}/id")))?;
        first_use(id.trim().parse().map_err(io::Error::other)?)
    }

    /// Deletes an event, if it is there and nobody uses it.
    pub fn delete(&self, name: &str) {
        let line = format!("-:{GROUP}/{name}\n");
        let _ = (self.definitions()).and_then(|mut file| file.write_all(line.as_bytes()));
    }
}
