// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Whom to record, and the life of a command.

use std::ffi::OsString;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::{Duration, Instant};
use std::{fmt, fs, io};

use anyhow::{Context, Result};

use super::signals::Signal;
use super::wire::Scope;
use crate::process::{status_field, under, Pid};
use crate::text;

/// How long a command gets to act on a signal.
const GRACE: Duration = Duration::from_secs(3);

pub enum Target {
    Command(Vec<OsString>),
    Process(u32),
    Cgroup(PathBuf),
    All,
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const LONGEST: usize = 70;

        match self {
            Self::Command(words) => {
                let line = text::printable(words.join(" ".as_ref()).as_bytes());
                let more = line.chars().count() > LONGEST;
                write!(f, "{line:.LONGEST$}{}", if more { "..." } else { "" })
            }
            Self::Process(id) => {
                let pid = Pid::find(*id).map_or(*id, |pid| pid.visible);
                let name = status_field(pid, "Name").unwrap_or_default();
                write!(f, "process {pid} ({})", text::printable(name.as_bytes()))
            }
            Self::Cgroup(path) => write!(f, "cgroup {}", text::path(path)),
            Self::All => write!(f, "the whole machine"),
        }
    }
}

/// The ID of a cgroup that is given by its folder, or by its name as in `/proc/PID/cgroup`.
fn cgroup_id(path: &Path) -> Option<u64> {
    let mounts = ["/sys/fs/cgroup", "/sys/fs/cgroup/unified"].map(Path::new);
    let folder = std::iter::once(path.into())
        .chain(mounts.map(|mount| under(mount, path)))
        .find(|folder: &PathBuf| folder.join("cgroup.controllers").exists())?;

    Some(fs::metadata(folder).ok()?.ino())
}

impl Target {
    /// The ID that was given, if it is that of a thread and not of its process.
    pub fn thread(&self) -> Option<u32> {
        match *self {
            Self::Process(id) => (Pid::find(id).ok()?.visible != id).then_some(id),
            _ => None,
        }
    }

    /// What the BPF programs know the target by.
    pub fn find(&self) -> Result<(Scope, u64)> {
        Ok(match self {
            Self::Command(_) => (Scope::Command, 0),
            Self::Process(id) => (Scope::Process, Pid::find(*id)?.visible.into()),
            Self::Cgroup(path) => {
                let missing = || format!("{} is not a version 2 cgroup", text::path(path));
                (Scope::Cgroup, cgroup_id(path).with_context(missing)?)
            }
            Self::All => (Scope::All, 0),
        })
    }
}

/// A descriptor that becomes readable when the process has exited.
pub fn watch(pid: u32) -> Result<OwnedFd> {
    // SAFETY: The call takes no pointers.
    let fd = unsafe { libc::syscall(libc::SYS_pidfd_open, pid, 0) };
    if fd < 0 {
        return Err(io::Error::last_os_error()).context(format!("cannot watch process {pid}"));
    }
    // SAFETY: The descriptor is new, and so ours.
    Ok(unsafe { OwnedFd::from_raw_fd(fd as RawFd) })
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

/// A command could not be started.
#[derive(Debug)]
pub struct NotRun(String, io::Error);

impl NotRun {
    /// What a shell would exit with.
    pub fn status(&self) -> u8 {
        match self.1.kind() {
            io::ErrorKind::NotFound => 127,
            _ => 126,
        }
    }
}

impl fmt::Display for NotRun {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cannot run {}: {}", self.0, self.1)
    }
}

impl std::error::Error for NotRun {}

/// The command that is being recorded.
pub struct Running {
    child: Child,
    pub exit: OwnedFd,
}

impl Running {
    pub fn start(words: &[OsString], file_limit: libc::rlimit) -> Result<Self> {
        let mut command = Command::new(&words[0]);
        // SAFETY: `setrlimit` may be called between `fork` and `exec`.
        unsafe {
            command.args(&words[1..]).pre_exec(move || {
                libc::setrlimit(libc::RLIMIT_NOFILE, &file_limit);
                Ok(())
            });
        }
        let name = text::printable(words[0].as_bytes());
        let child = command.spawn().map_err(|error| NotRun(name, error))?;

        Ok(Self {
            exit: watch(child.id())?,
            child,
        })
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    fn exits_within(&self, time: Duration) -> bool {
        let deadline = Instant::now() + time;

        loop {
            let left = deadline.saturating_duration_since(Instant::now());
            let [exited] = poll([self.exit.as_raw_fd()], left);
            if exited || left.is_zero() {
                return exited;
            }
        }
    }

    fn signal(&self, number: i32) {
        // SAFETY: The call takes no pointers. The child is not yet reaped, so the ID is its own.
        unsafe { libc::kill(self.child.id() as i32, number) };
    }

    /// Ends the command if it still runs, and gives the status to exit with.
    ///
    /// A command that is ended only because the recording is over has not failed.
    pub fn finish(mut self, signal: Option<Signal>) -> Result<u8> {
        let signal = signal.filter(Signal::asks_to_end);
        let time_is_up = signal.is_none() && !self.exits_within(Duration::ZERO);

        if let Some(signal) = signal.filter(|signal| !signal.from_terminal) {
            self.signal(signal.number);
        }
        if time_is_up || !self.exits_within(GRACE) {
            self.signal(libc::SIGTERM);
            if !self.exits_within(GRACE) {
                text::say(&format!("process {} is still running", self.child.id()));
                return Ok(signal.map_or(0, |signal| 128 + signal.number as u8));
            }
        }

        let status = self.child.wait()?;
        Ok(match status.signal() {
            Some(libc::SIGTERM) if time_is_up => 0,
            Some(number) => 128 + number as u8,
            None => status.code().unwrap_or(1) as u8,
        })
    }
}
