// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `ustack record`: a pipeline of three threads.
//!
//! ```text
//! reader   ring -> decode -> join -> add up           never waits for anything else
//! main     follow processes -> resolve to places      may wait for a process or a probe
//! writer   name -> Profile -> write, push or show     may wait for a disk or a server
//! ```

mod batch;
mod cgroups;
mod join;
mod kept;
mod naming;
mod period;
mod priority;
mod processes;
mod reader;
mod session;
mod signals;
mod stack_ids;
mod summary;
mod sums;
mod target;
mod tracker;
mod writer;

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{bail, Result};
use indicatif::ProgressBar;
use libbpf_rs::PrintLevel;
use ustack_events::Event;
use ustack_formats::Endpoint;
use ustack_probes::device::{load_module, Device};
use ustack_probes::wire::SCOPE_COMMAND;
use ustack_probes::{Cut, Recorder, Settings};
use ustack_process::{raise_file_limit, status_field};
use ustack_profile::{text, Detail, Unit};

use crate::output::Outputs;
use crate::streams;
use naming::Naming;
use period::Schedule;
use priority::Priority;
use reader::Reader;
use session::Session;
use target::{Found, Running};
pub use target::{NotRun, Target};
use tracker::Tracker;
use writer::{Writer, Writing};

/// How long samples may lie in the ring, and how often progress is shown.
const TICK: Duration = Duration::from_millis(100);
/// The same for a timer under 100 Hz that runs all day, where waking up would be much of the cost.
const SLOW_TICK: Duration = Duration::from_secs(1);

pub struct Options {
    pub event: Arc<dyn Event>,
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

/// Loads the event's programs, and starts the reader. No task is followed yet.
fn load(options: &Options, target: &Found, detail: Detail) -> Result<Session> {
    let event = options
        .event
        .find(options.frequency, target.in_kernel.scope)?;
    let is_slow =
        matches!(options.event.unit(options.frequency), Unit::Ticks(_)) && options.frequency < 100;
    let tick = if is_slow && options.every.is_some() {
        SLOW_TICK
    } else {
        TICK
    };
    let settings = Settings {
        cut: options.cut,
        detail,
    };

    signals::catch(options.every.is_some());
    load_module("ustack_bpf")?;
    let device = Device::open()?;
    let print: fn(PrintLevel, String) = |_, message| streams::print_lines(message);
    libbpf_rs::set_print(options.verbose.then_some((PrintLevel::Info, print)));

    let recorder = Recorder::load(event.plan, &target.in_kernel, settings)?;
    let reader = Reader::start(&recorder, tick)?;
    let source = (event.prepare)(&recorder, reader.tid)?;
    let tracker = Tracker::new(&recorder, source, options, settings, target.process)?;
    Ok(Session::new(recorder, reader, tracker, device, tick))
}

/// Records, and gives the status to exit with.
pub fn run(options: &Options) -> Result<u8> {
    let found = options.target.find()?;
    let watched = found.watch()?;
    let outputs = Outputs::open(
        &options.outputs,
        options.push.as_ref(),
        options.every.is_some(),
    )?;
    check_privileges()?;
    let (file_limit, priority) = (raise_file_limit(), Priority::current());
    priority.raised().set();
    let mut session = load(options, &found, outputs.detail())?;

    session.recorder.track()?;
    if found.in_kernel.scope != SCOPE_COMMAND {
        session.adopt_processes()?;
    }
    if let Some(words) = &options.command {
        session
            .tracker
            .runtimes
            .expect(&target::with_interpreter(words));
    }
    session.tracker.source.start(&mut session.recorder)?;
    let mut schedule = Schedule::start(options.every, options.duration);
    let event = text::printable(options.event.to_string().as_bytes());
    let target = options.target.to_string();
    let bar = streams::status_line("{spinner} {prefix}, {elapsed}: {wide_msg}")
        .with_prefix(event.clone());
    let writer = Writer::start(Writing {
        naming: Naming {
            event: options.event.clone(),
            unit: options.event.unit(options.frequency),
            kernel_symbols: session.recorder.kernel_symbols()?,
            namer: Default::default(),
        },
        outputs,
        target: target.clone(),
        no_idle: options.no_idle,
        gives_hints: !options.native,
        status_line: bar.clone(),
        priority,
    })?;

    let command = match &options.command {
        Some(_) if signals::caught().is_some() => bail!("interrupted"),
        Some(words) => Some(Running::start(words, (file_limit, priority), || {
            session.catch_up()
        })?),
        None => None,
    };
    match options.target.thread() {
        Some(tid) => {
            log::warn!("recording {event} of {target}: all of its threads, not only thread {tid}")
        }
        None => log::warn!("recording {event} of {target}"),
    }

    // A status line would garble what a command writes to the terminal.
    let is_shared = command.is_some() && io::stdout().is_terminal();
    let progress = if is_shared {
        ProgressBar::hidden()
    } else {
        bar.clone()
    };
    let exit = command.as_ref().map(|it| &it.exit).or(watched.as_ref());
    let exit = exit.map_or(-1, AsRawFd::as_raw_fd);
    let mut listed = Ok(());
    while !session.follow(&schedule, exit, &writer, &progress) {
        let (period, result) = session.end_period(&mut schedule, false);
        listed = listed.and(result);
        writer.send(session.take_period(period));
    }
    let signal = signals::caught();

    bar.set_message("finding names");
    let (last, result) = session.end_period(&mut schedule, true);
    let status = command.map_or(Ok(0), |command| command.finish(signal));
    writer.send(session.take_period(last));
    if !writer.close() {
        return Ok(1);
    }
    listed.and(result).and(status)
}
