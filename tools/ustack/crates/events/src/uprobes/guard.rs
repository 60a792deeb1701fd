// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The guard: a small process that owns a recording's uprobes.
//!
//! A uprobe belongs to an inode and an offset. If the file is overwritten, the kernel writes the
//! old breakpoints into the new code of each process that loads it, and that process crashes. So
//! the guard has a read lease on each probed file, which keeps a writer waiting until the guard has
//! removed the uprobes. It is a process of its own so that it does that while the tool is stopped,
//! and cleans up after a tool that was killed.

use std::collections::BTreeMap;
use std::ffi::CString;
use std::fs::File;
use std::io::{self, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::process::parent_id;
use std::time::Duration;

use libbpf_rs::libbpf_sys as sys;
use libbpf_rs::Program;

use super::protocol::{Verb, GUARD_NAME, MAX_ARGUMENTS};
use super::tracefs::{attributes, open_own, Tracefs};
use ustack_probes::perf::{self, On};
use ustack_probes::sys::poll;
use ustack_process::raise_file_limit;

/// With more processes than this, closing their events one by one is too slow.
const CROWD: u64 = 32;

fn errno(number: i32) -> io::Error {
    io::Error::from_raw_os_error(number)
}

/// A trace event that has the program attached.
struct Defined {
    id: u64,
    /// The threads' events, each with its slot.
    events: Vec<(u64, OwnedFd)>,
    link: OwnedFd,
    /// The guard's own event, which the program is attached to. It runs for all the others too.
    anchor: OwnedFd,
    everywhere: Option<OwnedFd>,
}

impl Defined {
    fn new(id: u64, program: &OwnedFd, cookie: u64) -> io::Result<Self> {
        let anchor = open_own(id)?;
        let mut options = sys::bpf_link_create_opts {
            sz: size_of::<sys::bpf_link_create_opts>() as u64,
            ..Default::default()
        };
        options.__bindgen_anon_1.perf_event.bpf_cookie = cookie;

        let (program, target) = (program.as_raw_fd(), anchor.as_raw_fd());
        // SAFETY: `options` states its own size, and has no pointers.
        match unsafe { sys::bpf_link_create(program, target, sys::BPF_PERF_EVENT, &options) } {
            fd @ 0.. => Ok(Self {
                id,
                events: Vec::new(),
                // SAFETY: The descriptor is new, and so ours.
                link: unsafe { OwnedFd::from_raw_fd(fd) },
                anchor,
                everywhere: None,
            }),
            error => Err(errno(-error)),
        }
    }

    /// An event for any one CPU gives the breakpoints to all processes.
    fn plant_everywhere(&mut self) -> io::Result<()> {
        if self.everywhere.is_none() {
            // SAFETY: The call takes no pointers.
            let cpu = unsafe { libc::sched_getcpu() } as usize;
            self.everywhere = Some(perf::open(attributes(self.id), On::Cpu(cpu))?);
        }
        Ok(())
    }

    /// Closes all events but one, and gives that.
    fn close(mut self, is_crowded: bool) -> OwnedFd {
        // The kernel visits every process that maps the file for each process whose event is
        // closed, unless there is an event for all.
        if is_crowded {
            let _ = self.plant_everywhere();
        }
        drop((self.events, self.link));
        self.everywhere.unwrap_or(self.anchor)
    }
}

/// A file with a lease.
struct Leased {
    file: File,
    /// A filesystem that is read-only need not grant one.
    has_lease: bool,
    defined: Option<Defined>,
}

fn fcntl(file: &File, command: i32, argument: i32) -> i32 {
    // SAFETY: The commands for leases take no pointers.
    unsafe { libc::fcntl(file.as_raw_fd(), command, argument) }
}

fn is_read_only(file: &File) -> bool {
    let mut status = MaybeUninit::<libc::statvfs>::uninit();

    // SAFETY: The call fills `status` in if it succeeds.
    unsafe {
        libc::fstatvfs(file.as_raw_fd(), status.as_mut_ptr()) == 0
            && status.assume_init().f_flag & libc::ST_RDONLY != 0
    }
}

impl Leased {
    fn new(file: File) -> io::Result<Self> {
        let has_lease = fcntl(&file, libc::F_SETLEASE, libc::F_RDLCK) == 0;
        let error = io::Error::last_os_error();

        // A lack of privilege says nothing of who else can write, through another mount.
        if !has_lease && (error.kind() == io::ErrorKind::PermissionDenied || !is_read_only(&file)) {
            return Err(error);
        }
        Ok(Self {
            file,
            has_lease,
            defined: None,
        })
    }

    fn writer_waits(&self) -> bool {
        self.has_lease && fcntl(&self.file, libc::F_GETLEASE, 0) != libc::F_RDLCK
    }
}

struct Guard {
    tracefs: Tracefs,
    program: OwnedFd,
    mark: u64,
    children_inherit: bool,
    processes: u64,
    files: BTreeMap<u64, Leased>,
}

impl Guard {
    fn new(arguments: &[u64]) -> io::Result<Self> {
        let &[program, count_users, mark, children_inherit] = arguments else {
            return Err(errno(libc::EINVAL));
        };
        let by_id = |id| Program::fd_from_id(id as u32).map_err(io::Error::other);

        Ok(Self {
            tracefs: Tracefs::open(mark, by_id(count_users)?)?,
            program: by_id(program)?,
            mark,
            children_inherit: children_inherit != 0,
            processes: 0,
            files: BTreeMap::new(),
        })
    }

    fn event_name(&self, number: u64) -> String {
        format!("file_{:x}_{number}", self.mark)
    }

    /// A file that has just been written to is no longer here.
    fn defined(&mut self, number: u64) -> io::Result<&mut Defined> {
        let file = self.files.get_mut(&number);

        file.and_then(|it| it.defined.as_mut())
            .ok_or(errno(libc::ESTALE))
    }

    fn define(&mut self, number: u64, offsets: &[u64]) -> io::Result<()> {
        let name = self.event_name(number);
        let leased = self.files.get_mut(&number).ok_or(errno(libc::ESTALE))?;
        let attach = |id| Defined::new(id, &self.program, number);

        leased.defined = Some(self.tracefs.define(&name, &leased.file, offsets, attach)?);
        Ok(())
    }

    /// Gives the number of threads that are still there and got no event.
    fn follow(&mut self, number: u64, slot: u64, threads: &[u64]) -> io::Result<i32> {
        let (mark, threads_only) = (self.mark, !self.children_inherit);
        let defined = self.defined(number)?;
        let mut attr = attributes(defined.id);
        let mut refused = 0;

        attr.__bindgen_anon_3.config1 = slot;
        attr.__bindgen_anon_4.config2 = mark;
        attr.set_inherit(1);
        attr.set_inherit_thread(threads_only.into());
        // Otherwise each event makes the kernel visit every process that maps the file.
        attr.set_enable_on_exec(1);
        // Otherwise the scheduler swaps the inherited events of two tasks. A task that exits then
        // takes another's event along, and that task loses its breakpoints.
        attr.sample_type = (sys::PERF_SAMPLE_READ | sys::PERF_SAMPLE_TID).into();

        for &tid in threads {
            match perf::open(attr, On::Thread(tid as u32)) {
                Ok(event) => defined.events.push((slot, event)),
                Err(error) => refused += i32::from(error.raw_os_error() != Some(libc::ESRCH)),
            }
        }
        Ok(refused)
    }

    fn remove(&mut self, number: u64) {
        if let Some(mut leased) = self.files.remove(&number) {
            let last = (leased.defined.take()).map(|it| it.close(self.processes > CROWD));
            self.tracefs.delete(&self.event_name(number), last);
        }
    }

    fn answer(&mut self, verb: Verb, number: u64, arguments: &[u64]) -> io::Result<i32> {
        match (verb, arguments) {
            (Verb::Lease, [fd]) => {
                let file = File::open(format!("/proc/{}/fd/{fd}", parent_id()))?;
                self.files.insert(number, Leased::new(file)?);
            }
            (Verb::Define, offsets) => self.define(number, offsets)?,
            (Verb::Follow, [slot, threads @ ..]) => return self.follow(number, *slot, threads),
            // An event for one more process makes the kernel visit all. The tool is never followed.
            (Verb::Plant, []) => {
                perf::open(
                    attributes(self.defined(number)?.id),
                    On::Thread(parent_id()),
                )?;
            }
            (Verb::PlantEverywhere, []) => self.defined(number)?.plant_everywhere()?,
            (Verb::Close, [slot]) => self.defined(number)?.events.retain(|it| it.0 != *slot),
            (Verb::Remove, []) => self.remove(number),
            (Verb::Count, &[processes]) => self.processes = processes,
            _ => return Err(errno(libc::EINVAL)),
        }
        Ok(0)
    }

    /// Tells the tool first, so that it knows before it hears of the new contents.
    fn let_writers_in(&mut self, news: &mut File) {
        let wanted = self.files.iter().filter(|(_, it)| it.writer_waits());

        for number in wanted.map(|(&number, _)| number).collect::<Vec<_>>() {
            let _ = news.write_all(&number.to_ne_bytes());
            self.remove(number);
        }
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        while let Some(&number) = self.files.keys().next() {
            self.remove(number);
        }
    }
}

/// Leaves the tool's terminal and blocks all signals. Gives a file to read SIGIO from.
fn detach() -> io::Result<File> {
    let name = CString::new(GUARD_NAME)?;
    let mut signals = MaybeUninit::uninit();

    // SAFETY: The name is a C string, and `signals` is filled in before it is read.
    match unsafe {
        libc::setsid();
        libc::prctl(libc::PR_SET_NAME, name.as_ptr());
        libc::sigfillset(signals.as_mut_ptr());
        libc::sigprocmask(libc::SIG_BLOCK, signals.as_ptr(), std::ptr::null_mut());
        libc::sigemptyset(signals.as_mut_ptr());
        libc::sigaddset(signals.as_mut_ptr(), libc::SIGIO);
        libc::signalfd(-1, signals.as_ptr(), 0)
    } {
        // SAFETY: The descriptor is new, and so ours.
        fd @ 0.. => Ok(unsafe { File::from_raw_fd(fd) }),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Serves the tool until it closes the socket.
pub fn serve() -> io::Result<()> {
    let mut broken_leases = detach()?;
    let mut socket = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    let mut news = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    let mut words = vec![0u64; 2 + MAX_ARGUMENTS];
    let mut guard: Option<Guard> = None;

    raise_file_limit();
    loop {
        let fds = [broken_leases.as_raw_fd(), socket.as_raw_fd()];
        let [is_broken, has_request] = poll(fds, Duration::from_secs(3600));

        if let (true, Some(guard)) = (is_broken, &mut guard) {
            broken_leases.read_exact(&mut [0; size_of::<libc::signalfd_siginfo>()])?;
            guard.let_writers_in(&mut news);
        } else if is_broken || has_request {
            let size = socket.read(bytemuck::cast_slice_mut(&mut words))?;
            let [verb, number, arguments @ ..] = &words[..size / size_of::<u64>()] else {
                return Ok(());
            };
            let result = match (Verb::from_word(*verb), &mut guard) {
                (Some(Verb::SetUp), None) => Guard::new(arguments).map(|new| {
                    guard = Some(new);
                    0
                }),
                (Some(verb), Some(guard)) => guard.answer(verb, *number, arguments),
                _ => Err(errno(libc::EINVAL)),
            };
            let answer = result.unwrap_or_else(|it| -it.raw_os_error().unwrap_or(libc::EIO));
            socket.write_all(&answer.to_ne_bytes())?;
        }
    }
}
