// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `ustack dump`: where each thread of a process is now.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufWriter, ErrorKind, Write};

use anyhow::{bail, Context, Result};

use ustack_probes::device::Device;
use ustack_process::{raise_file_limit, status_field, Files, Pid, Space};
use ustack_profile::{text, Location};
use ustack_runtimes::{Runtimes, Stack, Woven};
use ustack_symbols::{Namer, Places};

pub struct Options {
    pub pid: u32,
    pub native: bool,
    pub group: bool,
    pub kernel: bool,
}

struct Thread {
    tid: u32,
    name: String,
    state: String,
    /// Innermost first, if they were asked for.
    kernel: Vec<String>,
    stack: io::Result<Stack<'static>>,
}

fn thread_ids(pid: u32) -> Result<Vec<u32>> {
    let mut tids: Vec<u32> = ustack_process::thread_ids(pid)
        .with_context(|| format!("cannot list the threads of process {pid}"))?
        .collect();

    tids.sort_unstable_by_key(|&tid| (tid != pid, tid));
    Ok(tids)
}

/// Finds a thread whose memory we may read: the main one may have exited.
fn live_thread(pid: u32, tids: &[u32]) -> Result<u32> {
    let with_memory = |tid: &&u32| status_field(**tid, "VmSize").is_some();
    let Some(&tid) = tids.iter().find(with_memory) else {
        bail!("process {pid} has no user stack: it is a kernel thread, or has exited");
    };

    match File::open(format!("/proc/{tid}/mem")) {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            bail!("you may not ptrace process {pid}; run as its owner or as root")
        }
        result => result.with_context(|| format!("cannot open process {pid}"))?,
    };
    Ok(tid)
}

/// The kernel functions that a thread is in, innermost first.
fn kernel_stack(pid: u32, tid: u32) -> io::Result<Vec<String>> {
    let lines = fs::read_to_string(format!("/proc/{pid}/task/{tid}/stack"))?;
    let function = |line: &str| {
        Some(ustack_symbols::demangled(
            line.split([' ', '+']).nth(1)?.as_bytes(),
        ))
    };

    Ok(lines.lines().filter_map(function).collect())
}

fn look_at(
    pid: u32,
    tid: u32,
    with_kernel: bool,
    walk: impl FnOnce() -> io::Result<Stack<'static>>,
) -> Thread {
    let comm = fs::read(format!("/proc/{pid}/task/{tid}/comm")).unwrap_or_default();
    let state = status_field(tid, "State").unwrap_or_default();

    Thread {
        tid,
        name: text::printable(comm.strip_suffix(b"\n").unwrap_or(&comm)),
        state: state.split(['(', ')']).nth(1).unwrap_or("gone").into(),
        kernel: (with_kernel.then(|| kernel_stack(pid, tid).ok()).flatten()).unwrap_or_default(),
        stack: walk(),
    }
}

fn why_not(error: &io::Error) -> String {
    match error.raw_os_error() {
        Some(libc::ESRCH | libc::ENOENT) => "the thread has exited".into(),
        Some(libc::EAGAIN) => "the thread did not answer in time".into(),
        Some(libc::EINVAL) => "the thread runs in the kernel only".into(),
        _ => error.to_string(),
    }
}

fn print(
    out: &mut impl Write,
    thread: &Thread,
    woven: Option<&Woven>,
    locations: &[Location],
) -> io::Result<()> {
    let mut number = 0;
    for function in &thread.kernel {
        writeln!(out, "#{number:<3} {:18} {function} [kernel]", "")?;
        number += 1;
    }

    let (stack, woven) = match (&thread.stack, woven) {
        (Ok(stack), Some(woven)) => (stack, woven),
        (Err(error), _) => return writeln!(out, "    [no stack: {}]", why_not(error)),
        (Ok(_), None) => return Ok(()),
    };
    for (index, &place) in woven.places.iter().enumerate() {
        let (frame, location) = (
            stack.frames[woven.frame_of(index)],
            &locations[place as usize],
        );

        for (depth, function) in location.functions.iter().enumerate() {
            write!(out, "#{number:<3} {:#018x} ", frame.address)?;
            write!(out, "{}", location.label(function))?;
            if depth + 1 < location.functions.len() {
                write!(out, " (inlined)")?;
            }
            match (&function.source, &location.binary) {
                (Some((file, line)), _) => writeln!(out, " at {file}:{line}")?,
                (None, Some(binary)) => writeln!(out, " in {}", binary.path)?,
                (None, None) => writeln!(out)?,
            }
            number += 1;
        }
    }
    match woven.end.reason() {
        Some(reason) => writeln!(out, "    [cut: {reason}]"),
        None => Ok(()),
    }
}

/// The line above a stack. Threads that have the same name and state share those.
fn heading(threads: &[&Thread]) -> String {
    let mut alike: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for it in threads {
        alike
            .entry((&it.name, &it.state))
            .or_default()
            .push(it.tid.to_string());
    }
    let part =
        |((name, state), tids): (_, Vec<_>)| format!("{} \"{name}\" ({state})", tids.join(" "));
    let parts: Vec<_> = alike.into_iter().map(part).collect();

    match threads.len() {
        1 => format!("Thread {}:", parts[0]),
        count => format!("{count} threads: {}:", parts.join(", ")),
    }
}

pub fn run(options: &Options) -> Result<()> {
    raise_file_limit();
    let pid = Pid::find(options.pid)?;
    let tids = thread_ids(pid.visible)?;
    let live = Pid {
        visible: live_thread(pid.visible, &tids)?,
        ..pid
    };
    if options.kernel {
        match kernel_stack(pid.visible, live.visible) {
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                bail!("--kernel needs root; try sudo")
            }
            result => result.context("cannot read kernel stacks")?,
        };
    }
    let mut device = Device::open()?;

    // Before the walks, for a process that is about to exit; `resolve` looks again if it must.
    let mut files = Files::default();
    let mut space = Space::default();
    space.load(live, &mut files);

    let mut runtimes = if options.native {
        Runtimes::default()
    } else {
        Runtimes::new(None)
    };
    let mut walk = |tid| runtimes.walk(&mut device, &space, pid.visible, tid);
    let threads: Vec<_> = tids
        .iter()
        .map(|&tid| look_at(pid.visible, tid, options.kernel, || walk(tid)))
        .collect();
    let mut places = Places::default();
    let weave = |thread: &Thread| {
        let stack = thread.stack.as_ref().ok()?;
        let native = places.resolve(&stack.frames, &mut space, live, &mut files);
        Some(runtimes.weave(&space, stack, &mut places, native, 1))
    };
    let woven: Vec<_> = threads.iter().map(weave).collect();
    let names = Namer::default().name(places.all());

    let mut groups: Vec<(Vec<&Thread>, Vec<u8>)> = Vec::new();
    let mut by_frames = BTreeMap::new();
    for (thread, woven) in threads.iter().zip(&woven) {
        let mut frames = Vec::new();
        print(&mut frames, thread, woven.as_ref(), &names.locations)?;
        let key = (frames.clone(), if options.group { 0 } else { thread.tid });
        let index = *by_frames.entry(key).or_insert(groups.len());
        match groups.get_mut(index) {
            Some((members, _)) => members.push(thread),
            None => groups.push((vec![thread], frames)),
        }
    }

    let mut out = BufWriter::new(io::stdout().lock());
    for (index, (members, frames)) in groups.iter().enumerate() {
        let gap = if index > 0 { "\n" } else { "" };
        writeln!(out, "{gap}{}", heading(members))?;
        out.write_all(frames)?;
    }
    out.flush()?;

    for (why, &files) in &names.unnamed {
        let files = text::count(files, "file");
        log::warn!("no names from {files}: {}", why.reason());
    }
    let stacks = woven.iter().flatten().map(|it| &it.places[..]);
    let hints = (!options.native).then(|| ustack_runtimes::hints(&names.locations, stacks));
    for note in [runtimes.take_notes(), hints.unwrap_or_default()].concat() {
        log::warn!("{note}");
    }
    if threads.iter().all(|thread| thread.stack.is_err()) {
        bail!("no thread of process {} gave its stack", pid.visible);
    }
    Ok(())
}
