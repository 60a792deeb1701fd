// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Whom to record, and the life of a command.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::{Duration, Instant};
use std::{fmt, fs, io, thread};

use anyhow::{bail, Context, Result};

use super::priority::Priority;
use super::signals::Signal;
use ustack_probes::sys::poll;
use ustack_probes::wire::{
    SCOPE_ALL, SCOPE_CGROUP, SCOPE_COMMAND, SCOPE_PROCESS, TARGET_PROCESS, TARGET_THREAD,
};
use ustack_process::{open_regular, status_field, under, Pid};
use ustack_profile::text;
use ustack_symbols::lookup;

/// How long a command gets to act on a signal.
const GRACE: Duration = Duration::from_secs(3);

pub enum Target {
    Command(Vec<OsString>),
    Processes(Vec<u32>),
    Threads(Vec<u32>),
    Cgroup(PathBuf),
    All,
}

/// Writes the first few tasks with their names, after the singular or the plural.
fn list(f: &mut fmt::Formatter<'_>, nouns: [&str; 2], ids: BTreeSet<u32>) -> fmt::Result {
    const SHOWN: usize = 3;

    let named = |&id: &u32| {
        let name = status_field(id, "Name").unwrap_or_default();
        format!("{id} ({})", text::printable(name.as_bytes()))
    };
    let shown: Vec<_> = ids.iter().take(SHOWN).map(named).collect();

    write!(
        f,
        "{} {}",
        nouns[usize::from(ids.len() > 1)],
        shown.join(", ")
    )?;
    match ids.len() - shown.len() {
        0 => Ok(()),
        more => write!(f, " and {more} more"),
    }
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
            Self::Processes(ids) => {
                let pid = |&id| Pid::find(id).map_or(id, |pid| pid.visible);
                list(f, ["process", "processes"], ids.iter().map(pid).collect())
            }
            Self::Threads(ids) => list(f, ["thread", "threads"], ids.iter().copied().collect()),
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

/// A target that has been found on this machine.
pub struct Found {
    pub in_kernel: ustack_probes::Target,
    /// The first process that was named, or that of the first thread.
    pub process: Option<u32>,
}

impl Target {
    /// An ID that was given as a process's, but is that of one of its threads.
    pub fn thread(&self) -> Option<u32> {
        let Self::Processes(ids) = self else {
            return None;
        };

        (ids.iter().copied()).find(|&id| Pid::find(id).is_ok_and(|pid| pid.visible != id))
    }

    pub fn find(&self) -> Result<Found> {
        let mut process = None;
        let mut found = ustack_probes::Target {
            scope: SCOPE_PROCESS,
            cgroup: 0,
            ids: BTreeMap::new(),
            threads_only: matches!(self, Self::Threads(_)),
        };

        match self {
            Self::Command(_) => found.scope = SCOPE_COMMAND,
            Self::Processes(ids) | Self::Threads(ids) => {
                for &id in ids {
                    let pid = match Pid::find(id) {
                        Err(_) if found.threads_only => bail!("there is no thread {id}"),
                        pid => pid?.visible,
                    };
                    process.get_or_insert(pid);
                    *found.ids.entry(pid).or_default() |= TARGET_PROCESS;
                    if found.threads_only {
                        *found.ids.entry(id).or_default() |= TARGET_THREAD;
                    }
                }
            }
            Self::Cgroup(path) => {
                let missing = || format!("{} is not a version 2 cgroup", text::path(path));
                (found.scope, found.cgroup) =
                    (SCOPE_CGROUP, cgroup_id(path).with_context(missing)?);
            }
            Self::All => found.scope = SCOPE_ALL,
        }
        Ok(Found {
            in_kernel: found,
            process,
        })
    }
}

impl Found {
    /// A descriptor that becomes readable when all the processes or threads have exited.
    pub fn watch(&self) -> Result<Option<OwnedFd>> {
        let ustack_probes::Target {
            ids, threads_only, ..
        } = &self.in_kernel;
        let is_wanted = |flags| !threads_only || flags & TARGET_THREAD != 0;
        let ids = ids.iter().filter(|(_, &flags)| is_wanted(flags));
        let each = ids.map(|(&id, _)| watch(id, *threads_only));
        let mut each = each.collect::<Result<Vec<_>>>()?;
        if each.len() <= 1 {
            return Ok(each.pop());
        }

        let (ours, theirs) = UnixStream::pair()?;
        thread::Builder::new().spawn(move || {
            for exit in each {
                while poll([exit.as_raw_fd()], Duration::from_secs(3600)) == [false] {}
            }
            drop(theirs);
        })?;
        Ok(Some(ours.into()))
    }
}

/// A descriptor that becomes readable when the process, or the one thread, has exited.
fn watch(id: u32, is_thread: bool) -> Result<OwnedFd> {
    let flags = if is_thread { libc::PIDFD_THREAD } else { 0 };
    // SAFETY: The call takes no pointers.
    let fd = unsafe { libc::syscall(libc::SYS_pidfd_open, id, flags) };
    if fd < 0 {
        return Err(io::Error::last_os_error()).context(format!("cannot watch process {id}"));
    }
    // SAFETY: The descriptor is new, and so ours.
    Ok(unsafe { OwnedFd::from_raw_fd(fd as RawFd) })
}

/// A command's words, and the interpreter's if it is a script.
pub fn with_interpreter(words: &[OsString]) -> String {
    let mut start = [0; 256];
    let file = lookup::binary(words[0].as_ref()).and_then(|path| open_regular(&path, 0));
    let size = file.and_then(|file| file.read_at(&mut start, 0).ok());
    let script = start[..size.unwrap_or(0)].strip_prefix(b"#!");
    let line = script.and_then(|it| it.split(|&byte| byte == b'\n').next());

    format!(
        "{} {}",
        String::from_utf8_lossy(line.unwrap_or_default()),
        words.join(" ".as_ref()).to_string_lossy()
    )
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
    /// The command's `execve` may wait for the tracker, which works in `meanwhile`.
    pub fn start(
        words: &[OsString],
        (file_limit, priority): (libc::rlimit, Priority),
        mut meanwhile: impl FnMut(),
    ) -> Result<Self> {
        let mut command = Command::new(&words[0]);
        // SAFETY: Both may be called between `fork` and `exec`.
        unsafe {
            command.args(&words[1..]).pre_exec(move || {
                libc::setrlimit(libc::RLIMIT_NOFILE, &file_limit);
                priority.set();
                Ok(())
            });
        }
        let name = text::printable(words[0].as_bytes());
        let spawned = thread::scope(|scope| {
            let spawner = thread::Builder::new().spawn_scoped(scope, || command.spawn())?;
            while !spawner.is_finished() {
                meanwhile();
                thread::sleep(Duration::from_millis(1));
            }
            spawner.join().expect("spawning does not panic")
        });
        let child = spawned.map_err(|error| NotRun(name, error))?;

        Ok(Self {
            exit: watch(child.id(), false)?,
            child,
        })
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
                log::warn!("process {} is still running", self.child.id());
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
