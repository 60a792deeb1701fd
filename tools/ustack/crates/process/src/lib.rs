// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Which file an address of a process lies in, and how to open that file.

mod files;
mod held;
mod identity;
mod mapped_file;
mod maps;
mod mounts;
mod per_file;
mod perf_map;
mod space;

use std::fs::{self, File, OpenOptions};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use ustack_probes::wire::Header;

pub use files::{Files, VDSO};
pub use held::{raise_file_limit, Held};
pub use identity::Version;
pub use mapped_file::{MappedFile, Unnamed};
pub use mounts::candidates;
pub use per_file::PerFile;
pub use perf_map::PerfMap;
pub use space::{Mapped, Range, Space};
pub use ustack_probes::wire::Identity;

/// A process's IDs.
#[derive(Clone, Copy, Debug)]
pub struct Pid {
    /// In our PID namespace, or 0.
    pub visible: u32,
    /// In its own.
    pub own: u32,
}

impl Pid {
    fn ours() -> Self {
        let id = std::process::id();

        Self {
            visible: id,
            own: id,
        }
    }

    /// The process that a record is from.
    pub fn of(task: &Header) -> Self {
        Self {
            visible: task.pid,
            own: task.own_pid,
        }
    }

    /// The process that thread `id` belongs to.
    pub fn find(id: u32) -> Result<Self> {
        let last_number = |name| status_field(id, name)?.split('\t').last()?.parse().ok();
        let visible = last_number("Tgid").with_context(|| format!("there is no process {id}"))?;

        Ok(Self {
            visible,
            own: last_number("NStgid").unwrap_or(visible),
        })
    }

    /// `name` in the process's folder in `/proc`.
    pub fn path(self, name: &str) -> PathBuf {
        format!("/proc/{}/{name}", live_thread(self.visible)).into()
    }

    /// The link to the file that is mapped at `range`.
    fn map_file(self, range: Range) -> PathBuf {
        self.path(&format!("map_files/{:x}-{:x}", range.start, range.end))
    }
}

/// The IDs of a process's threads.
pub fn thread_ids(pid: u32) -> io::Result<impl Iterator<Item = u32>> {
    let entries = fs::read_dir(format!("/proc/{pid}/task"))?;

    Ok(entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()))
}

/// The ID under which `/proc` has a process's memory and files: that of the main thread, unless
/// it has exited and left others running.
pub fn live_thread(pid: u32) -> u32 {
    let has_exited = |id| {
        let root = fs::read_link(format!("/proc/{id}/root"));
        root.is_err_and(|error| error.kind() == io::ErrorKind::NotFound)
    };
    let other = || thread_ids(pid).ok()?.find(|&tid| !has_exited(tid));

    has_exited(pid).then(other).flatten().unwrap_or(pid)
}

/// One line of a thread's `status` file.
pub fn status_field(tid: u32, name: &str) -> Option<String> {
    let status = fs::read(format!("/proc/{tid}/status")).ok()?;

    String::from_utf8_lossy(&status).lines().find_map(|line| {
        let value = line.strip_prefix(name)?.strip_prefix(':')?;
        Some(value.trim().to_owned())
    })
}

/// Opens a file whose path a traced program may control, and never a device or a pipe.
pub fn open_regular(path: &Path, flags: i32) -> Option<File> {
    let handle = OpenOptions::new()
        .read(true)
        .custom_flags(libc::O_PATH | flags)
        .open(path)
        .ok()?;

    handle.metadata().ok().filter(|it| it.is_file())?;
    OpenOptions::new()
        .read(true)
        .custom_flags(libc::O_NONBLOCK)
        .open(path_of(&handle))
        .ok()
}

/// A path that leads to an open file, wherever that has gone.
pub fn path_of(file: &impl std::os::fd::AsRawFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

/// `path` as it is reached from outside a root folder.
pub fn under(root: &Path, path: &Path) -> PathBuf {
    root.join(path.strip_prefix("/").unwrap_or(path))
}
