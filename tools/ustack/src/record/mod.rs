// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `ustack record`.

mod cgroups;
mod join;
mod kept;
mod naming;
mod period;
mod probes;
mod processes;
mod signals;
mod summary;
mod target;

use std::cell::{Cell, RefCell};
use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::mem;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{bail, Result};
use indicatif::ProgressBar;
use libbpf_rs::RingBuffer;
use rustc_hash::FxHashSet;

use crate::output::{Finished, Outputs};
use join::Joiner;
use period::{Period, Reported, Schedule};
use probes::Probes;
use processes::Processes;
use target::Running;
pub use target::{NotRun, Target};
pub use ustack_events::event::Event;
use ustack_events::idle::Idle;
pub use ustack_events::uprobes::{guard, GUARD_NAME};
use ustack_formats::Endpoint;
use ustack_probes::device::{load_module, Device};
use ustack_probes::wire::{self, Scope};
use ustack_probes::Cut;
use ustack_process::{raise_file_limit, status_field, Files};
use ustack_profile::text;
use ustack_profile::{Profile, Unit};
use ustack_runtimes::Runtimes;
use ustack_symbols::{debuginfod, Names};

/// How long samples may lie in the ring, and how often progress is shown.
const TICK: Duration = Duration::from_millis(100);
/// The same for a slow timer that runs all day, where waking up would be much of the cost.
const SLOW_TICK: Duration = Duration::from_secs(1);
/// How often [`Session::tidy`] runs.
const TIDY_EVERY: Duration = Duration::from_millis(500);
/// How many records are read before looking at the time and at signals.
const BATCH: u32 = 4096;
/// More batches than the largest ring holds.
const MAX_BATCHES: usize = 1024;

pub struct Options {
    pub event: Event,
    pub frequency: u32,
    pub duration: Option<Duration>,
    pub every: Option<Duration>,
    pub cut: Cut,
    pub outputs: Vec<PathBuf>,
    pub push: Option<Endpoint>,
    pub native: bool,
    pub verbose: bool,
    pub no_idle: bool,
    pub target: Target,
    /// To run while recording, whether or not it is the target.
    pub command: Option<Vec<OsString>>,
}

/// Finding a module's kfuncs takes this capability, beyond those for BPF and perf.
fn check_privileges() -> Result<()> {
    const CAP_SYS_ADMIN: u64 = 1 << 21;

    let held = status_field(std::process::id(), "CapEff");
    match held.and_then(|mask| u64::from_str_radix(&mask, 16).ok()) {
        Some(mask) if mask & CAP_SYS_ADMIN == 0 => bail!("recording needs root; try sudo"),
        _ => Ok(()),
    }
}

/// A status line on a terminal.
fn progress(event: &str) -> ProgressBar {
    crate::streams::status_line("{spinner} {prefix}, {elapsed}: {wide_msg}")
        .with_prefix(event.to_owned())
}

/// A recording under way.
struct Session<'a> {
    probes: Probes,
    ring: RingBuffer<'a>,
    joiner: &'a RefCell<Joiner>,
    device: Device,
    tick: Duration,
    periods: u32,
    tidied_at: Instant,
    /// What had been lost before the last period ended.
    lost: wire::Losses,
    skipped_mappings: u64,
    reported: Reported,
}

fn take(joiner: &RefCell<Joiner>, bytes: &[u8]) {
    if let Some((task, record)) = wire::parse(bytes) {
        joiner.borrow_mut().take(task, record);
    }
}

impl<'a> Session<'a> {
    fn new(probes: Probes, device: Device, joiner: &'a RefCell<Joiner>) -> Result<Self> {
        let read = Cell::new(0u32);
        let ring = probes.ring(move |bytes| {
            take(joiner, bytes);
            read.set((read.get() + 1) % BATCH);
            -i32::from(read.get() == 0)
        })?;

        Ok(Self {
            probes,
            ring,
            joiner,
            device,
            tick: TICK,
            periods: 0,
            tidied_at: Instant::now(),
            lost: wire::Losses::default(),
            skipped_mappings: 0,
            reported: Reported::default(),
        })
    }

    fn for_each_task(&self, program: &str) -> Result<()> {
        self.probes
            .for_each_task(program, |bytes| take(self.joiner, bytes))
    }

    /// Forgets the processes that have gone, after the records of that may have been lost.
    fn forget_the_gone(&self) -> Result<()> {
        let mut gone: FxHashSet<_> = self.joiner.borrow().processes.known().collect();

        self.probes.for_each_task("list_processes", |bytes| {
            if let Some((task, _)) = wire::parse(bytes) {
                gone.remove(&(task.process, task.pid));
            }
        })?;
        // Their last samples come first. By then a new process may have the key of one.
        self.drain();
        let mut joiner = self.joiner.borrow_mut();
        let gone: Vec<_> = (joiner.processes.known().filter(|it| gone.contains(it))).collect();
        gone.into_iter()
            .for_each(|(key, _)| joiner.forget_process(key));
        Ok(())
    }

    /// Does what is not urgent. `is_read` says that the ring has just been read to its end.
    fn tidy(&mut self, is_read: bool) {
        let processes = &mut self.joiner.borrow_mut().processes;
        let skipped = self.probes.skipped_mappings();

        if mem::replace(&mut self.skipped_mappings, skipped) != skipped {
            processes.doubt_all();
        }
        processes.tidy_uprobes(is_read);
        self.tidied_at = Instant::now();
    }

    /// Reads a batch, and tells whether there may be more.
    fn read(&self) -> bool {
        self.ring.consume_raw() < 0
    }

    fn drain(&self) {
        (0..MAX_BATCHES).all(|_| self.read());
    }

    /// Reads records until the period ends, and tells whether it is the last.
    ///
    /// It is when the time is up, a signal comes or `exit` is readable.
    fn follow(&mut self, schedule: &Schedule, exit: Option<&OwnedFd>, bar: &ProgressBar) -> bool {
        let fds = [self.ring.epoll_fd(), exit.map_or(-1, AsRawFd::as_raw_fd)];

        while signals::caught().is_none() {
            let is_behind = self.read();
            if let Some(inodes) = self.joiner.borrow_mut().processes.kept.take_news() {
                self.probes.set_variable(".data.kept", &inodes);
            }
            if self.tidied_at.elapsed() > TIDY_EVERY {
                self.tidy(!is_behind);
            }
            let left = schedule.left_in_all().min(schedule.left_in_period());
            let wait = if is_behind { Duration::ZERO } else { left };
            let [_, exited] = ustack_probes::sys::poll(fds, wait.min(self.tick));
            self.probes.follow_cpus();

            let is_over = signals::period_was_ended() || schedule.left_in_period().is_zero();
            if exited || schedule.left_in_all().is_zero() {
                break;
            } else if is_over {
                return false;
            } else if !bar.is_hidden() {
                let samples = text::count(self.joiner.borrow().samples, "sample");
                bar.set_message(format!("{samples}; Ctrl-C ends the recording"));
            }
        }
        true
    }

    /// Fetches the stacks of threads that are still in the kernel. The last period stops sampling.
    ///
    /// After an error, only the waits that outlast the period are missing from it.
    fn end_period(&mut self, is_last: bool) -> Result<()> {
        let lost_earlier = mem::replace(&mut self.lost, self.probes.losses());
        self.periods = self.periods.wrapping_add(1);
        let period = wire::Period {
            number: self.periods,
            goes_on: (!is_last).into(),
        };
        self.probes.set_variable(".data.period", &[period]);
        let mut listed = self.for_each_task("at_end");
        self.drain();
        if is_last {
            self.joiner.borrow_mut().processes.stop_probing();
        } else if self.lost.notes > lost_earlier.notes {
            listed = listed.and(self.forget_the_gone());
        }

        let mut debts = self.joiner.borrow().debts();
        self.device.forget_stuck();
        for debt in debts.iter_mut().filter(|it| it.task.in_kernel_only == 0) {
            let processes = &mut self.joiner.borrow_mut().processes;
            debt.walked = processes.walk(&mut self.device, &debt.task).ok();
        }

        // A thread that moved on before its walk has delivered the right stack by now.
        self.drain();
        let stacks_were_lost = self.probes.losses().stacks > lost_earlier.stacks;
        if is_last {
            self.joiner.borrow_mut().finish(&debts, stacks_were_lost);
        } else {
            self.joiner.borrow_mut().catch_up(&debts, stacks_were_lost);
        }
        listed
    }

    /// Names the stacks of the period that has ended, and forgets them. Also gives its summary.
    fn profile(&mut self, options: &Options, target: &str, period: &Period) -> Finished {
        let mut joiner = self.joiner.borrow_mut();
        let mut idle = Idle {
            is_left_out: options.no_idle,
            ..Idle::default()
        };
        let mut missing = self.reported.news(&self.probes);
        missing.blocks_in_doubt = joiner.count_leaks(missing.records.frees > 0);
        if let Some(probing) = &mut joiner.processes.probing {
            (missing.unprobed_files, missing.unprobed_threads) = probing.end_period();
        }
        debuginfod::use_background(!period.is_last);
        let names = Names::of(joiner.stacks.keys().flat_map(|user| &user.places));
        let profile = Profile {
            event: text::printable(options.event.to_string().as_bytes()),
            target: target.into(),
            program: joiner.processes.main_program().map(ustack_symbols::binary),
            unit: unit(options),
            start: period.start,
            clock: period.clock,
            duration: period.duration,
            stacks: naming::name(&joiner, &names, &self.probes, &options.event, &mut idle),
        };
        missing.unnamed = names.unnamed;
        let stacks = profile.stacks.iter().map(|stack| &stack.locations[..]);
        let mut notes = joiner.processes.runtimes.take_notes(stacks);
        notes.extend(idle.summary(&profile));
        let summary = [summary::lines(&profile, &missing), notes].concat();

        joiner.end_period();
        Finished { profile, summary }
    }
}

/// Gives back to the kernel what naming a period took, which is far more than recording needs.
fn release_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: The call takes no pointers.
    unsafe {
        libc::malloc_trim(0);
    }
}

fn unit(options: &Options) -> Unit {
    match options.event {
        Event::Cpu => Unit::Ticks(Duration::from_secs(1) / options.frequency),
        Event::OffCpu | Event::Lock => Unit::Nanoseconds,
        Event::Alloc | Event::Leak => Unit::Bytes,
        _ => Unit::Hits,
    }
}

/// Records, and gives the status to exit with.
pub fn run(options: &Options) -> Result<u8> {
    let found = options.target.find()?;
    let (scope, watched) = (found.scope, found.watch()?);
    let has_periods = options.every.is_some();
    let mut outputs = Outputs::open(&options.outputs, options.push.as_ref(), has_periods)?;
    check_privileges()?;
    let source = options.event.find(options.frequency)?;

    signals::catch(has_periods);
    load_module("ustack_bpf")?;
    let device = Device::open(options.cut)?;
    let file_limit = raise_file_limit();
    let mut probes = Probes::load(&source, &found, options.cut, options.verbose)?;
    let mut processes = Processes::new(Files::new(probes.identifier()?));
    if has_periods {
        processes.keep_files();
    }
    let scripts = (!options.native).then_some(options.cut);
    processes.runtimes = Runtimes::new(scripts, Some(probes.runtimes()?));
    processes.first_is_target = scope == Scope::Command;
    processes.probing = probes.probing(&source, &found)?;
    let joiner = RefCell::new(Joiner::new(processes, outputs.detail()));
    let mut session = Session::new(probes, device, &joiner)?;
    if has_periods && source.is_slow() {
        session.tick = SLOW_TICK;
    }

    session.probes.track()?;
    joiner.borrow_mut().processes.target = found.process;
    // The first samples need a process's runtime to be known, but waits need their probes first.
    let has_waits = options.event.is_wait();
    if scope != Scope::Command && !has_waits {
        session.for_each_task("list_processes")?;
    }
    session.probes.sample(&source)?;
    if let Some(probing) = &mut joiner.borrow_mut().processes.probing {
        probing.start()?;
    }
    let mut schedule = Schedule::start(options.every, options.duration);
    let event = text::printable(options.event.to_string().as_bytes());
    let target = options.target.to_string();
    let command = match &options.command {
        Some(_) if signals::caught().is_some() => bail!("interrupted"),
        Some(words) => Some(Running::start(words, file_limit, || _ = session.read())?),
        None => None,
    };
    if scope != Scope::Command && has_waits {
        session.for_each_task("list_processes")?;
    }
    match options.target.thread() {
        Some(tid) => {
            log::warn!("recording {event} of {target}: all of its threads, not only thread {tid}")
        }
        None => log::warn!("recording {event} of {target}"),
    }

    // A status line would garble what a command writes to the terminal.
    let bar = progress(&event);
    let quiet = ProgressBar::hidden();
    let is_shared = command.is_some() && io::stdout().is_terminal();
    let exit = command.as_ref().map(|c| &c.exit).or(watched.as_ref());
    let mut listed = Ok(());
    let last = loop {
        let is_last = session.follow(&schedule, exit, if is_shared { &quiet } else { &bar });
        let period = schedule.end_period(is_last || outputs.is_abandoned());
        if period.is_last {
            break period;
        }
        listed = listed.and(session.end_period(false));
        let finished = session.profile(options, &target, &period);
        bar.suspend(|| outputs.write(finished));
        release_memory();
    };
    let signal = signals::caught();

    bar.set_message("finding names");
    listed = listed.and(session.end_period(true));
    let status = command.map_or(Ok(0), |command| command.finish(signal));
    let finished = session.profile(options, &target, &last);
    bar.finish_and_clear();

    outputs.write(finished);
    if !outputs.close() {
        return Ok(1);
    }
    listed.and(status)
}
