// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Trace events that are made of uprobes.
//!
//! perf can also make a uprobe by itself, but children cannot inherit an event of that kind.
//!
//! Before Linux 7.3, deleting an event that has several uprobes and is in use crashes the kernel.
//! So [`Tracefs::delete`] first has a BPF program count the users. `perf probe --del '*'` does not,
//! but it stops at the first event that the kernel refuses to delete. Each recording therefore has
//! a *shield*: an event that is in use, has one uprobe, and comes first by its name.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::path::PathBuf;
use std::thread;
use std::time::Duration;

use libbpf_rs::libbpf_sys::{self as sys, perf_event_attr};

use ustack_probes::bpf;
use ustack_probes::perf::{self, On};
use ustack_process::path_of;

pub const MOUNTS: [&str; 2] = ["/sys/kernel/tracing", "/sys/kernel/debug/tracing"];
/// The group of the events of all recordings.
const GROUP: &str = "ustack_uprobes";

/// How many milliseconds an event of ours gets to fall out of use. A fork may still be copying it.
const DELETE_TRIES: u32 = 100;

pub struct Tracefs {
    root: File,
    /// The BPF program of that name.
    count_users: OwnedFd,
    /// The shield's name, and the perf event that keeps it in use.
    shield: Option<(String, OwnedFd)>,
}

/// A perf event for the trace event with this ID. Its programs run even while it is disabled.
pub fn attributes(id: u64) -> perf_event_attr {
    perf_event_attr {
        type_: sys::PERF_TYPE_TRACEPOINT,
        config: id,
        ..Default::default()
    }
}

/// One for the calling process alone.
pub fn open_own(id: u64) -> io::Result<OwnedFd> {
    perf::open(attributes(id), On::Thread(std::process::id()))
}

fn new_file(result: i64) -> io::Result<File> {
    match result {
        // SAFETY: Callers pass a descriptor that is new, and so ours.
        fd @ 0.. => Ok(unsafe { File::from_raw_fd(fd as RawFd) }),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Truncating this file would delete everyone's uprobes.
fn definitions(root: &File) -> io::Result<File> {
    File::options()
        .append(true)
        .open(path_of(root).join("uprobe_events"))
}

/// Mounts tracefs where only the returned folder leads to it.
fn mount() -> io::Result<File> {
    const CLOEXEC: i32 = 1;
    const FSCONFIG_CMD_CREATE: i32 = 6;

    // SAFETY: The name is a C string.
    let context = unsafe { libc::syscall(libc::SYS_fsopen, c"tracefs".as_ptr(), CLOEXEC) };
    let context = new_file(context)?;
    let fd = context.as_raw_fd();

    // SAFETY: These calls take no pointers but null ones. If the first fails, so does the second.
    new_file(unsafe {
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
    /// Opens it for the recording with this `mark`, and deletes what killed recordings have left.
    pub fn open(mark: u64, count_users: OwnedFd) -> io::Result<Self> {
        let mut mounted = MOUNTS.iter().filter_map(|path| File::open(path).ok());
        let root = mounted.find(|root| definitions(root).is_ok());
        let mut tracefs = Self {
            root: root.map_or_else(mount, Ok)?,
            count_users,
            shield: None,
        };

        // The lock keeps an event that is being made, and is not yet in use.
        if let Ok(_lock) = tracefs.lock(libc::LOCK_EX | libc::LOCK_NB) {
            let events = fs::read_dir(tracefs.events());
            let events: Vec<_> = events.into_iter().flatten().flatten().collect();
            for event in events {
                tracefs.delete_if_unused(&event.file_name().to_string_lossy(), None, 1);
            }
        }
        // SAFETY: The name is a C string.
        let unmapped = new_file(unsafe { libc::memfd_create(c"shield".as_ptr(), 0) }.into())?;
        let name = format!("a_shield_{mark:x}");
        let event = tracefs.define(&name, &unmapped, &[0], open_own)?;
        tracefs.shield = Some((name, event));
        Ok(tracefs)
    }

    fn events(&self) -> PathBuf {
        path_of(&self.root).join("events").join(GROUP)
    }

    fn id_of(&self, name: &str) -> io::Result<u64> {
        let id = fs::read_to_string(self.events().join(name).join("id"))?;

        id.trim().parse().map_err(io::Error::other)
    }

    /// A lock among recordings, which lasts until the file is closed.
    fn lock(&self, operation: i32) -> io::Result<File> {
        let file = definitions(&self.root)?;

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
        first_use(self.id_of(name)?)
    }

    /// Whether `event` is the only perf event of its trace event.
    fn is_only_user(&self, event: &OwnedFd) -> bool {
        bpf::run(&self.count_users, &mut event.as_raw_fd().to_ne_bytes()).is_ok_and(|it| it == 1)
    }

    fn delete_if_unused(&self, name: &str, own: Option<OwnedFd>, tries: u32) {
        let Some(own) = own.or_else(|| self.id_of(name).and_then(open_own).ok()) else {
            return;
        };
        let is_unused = (0..tries).any(|tried| {
            thread::sleep(Duration::from_millis(tried.min(1).into()));
            self.is_only_user(&own)
        });

        drop(own);
        if let (true, Ok(mut file)) = (is_unused, definitions(&self.root)) {
            let _ = file.write_all(format!("-:{GROUP}/{name}\n").as_bytes());
        }
    }

    /// Deletes an event of ours, unless another tracer uses it. `own` is our last perf event for it.
    pub fn delete(&self, name: &str, own: Option<OwnedFd>) {
        self.delete_if_unused(name, own, DELETE_TRIES);
    }
}

impl Drop for Tracefs {
    fn drop(&mut self) {
        if let Some((name, event)) = self.shield.take() {
            self.delete(&name, Some(event));
        }
    }
}
