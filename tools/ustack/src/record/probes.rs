// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Loading and attaching the BPF programs.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use anyhow::{anyhow, Context, Result};
use libbpf_rs::libbpf_sys as sys;
use libbpf_rs::{
    AsRawLibbpf, Link, MapCore, MapFlags, MapHandle, Object, ObjectBuilder, PrintLevel, Program,
    ProgramMut, RingBuffer, RingBufferBuilder,
};

use super::target::Found;
use ustack_events::allocators::Allocators;
use ustack_events::event::Source;
use ustack_events::probing::{Probing, Subject};
use ustack_events::timers::Timers;
use ustack_events::uprobes::{self, Client, Layers, Reach, Uprobes};
use ustack_probes::bpf;
use ustack_probes::sys::page_size;
use ustack_probes::wire::{Config, Losses, Plain, Scope};
use ustack_probes::Cut;
use ustack_process::{Identify, Identity};
use ustack_profile::text;
use ustack_runtimes::Recording;

#[repr(C, align(8))]
struct Aligned<T: ?Sized>(T);

macro_rules! compiled {
    ($name:literal) => {
        &Aligned(*include_bytes!(concat!(env!("OUT_DIR"), "/", $name)))
    };
}

/// The programs, with each way of getting stacks in `bpf/stacks/`.
static DEFERRED: &Aligned<[u8]> = compiled!("deferred.bpf.o");
static WALKED: &Aligned<[u8]> = compiled!("walked.bpf.o");
/// The same, with the programs of the events that have uprobes.
static DEFERRED_UPROBES: &Aligned<[u8]> = compiled!("deferred_uprobes.bpf.o");
static WALKED_UPROBES: &Aligned<[u8]> = compiled!("walked_uprobes.bpf.o");
/// The program that chooses between them.
static CAN_DEFER: &Aligned<[u8]> = compiled!("can_defer.bpf.o");

/// Those that the tool runs itself. Only the builds for uprobes have the first three.
const ON_DEMAND: [&str; 8] = [
    "list_unprobed",
    "count_users",
    "locate_mapping",
    "meet_tool",
    "list_processes",
    "at_end",
    "identify_mapping",
    "name_kernel_address",
];

const REFUSED: &str = "the kernel refused the BPF programs (-v tells why)";

/// For walks that sleep, beside one for each CPU.
const SPARE_WALK_ROOMS: usize = 32;

/// Runs `identify_mapping`, whose descriptor is `program`, on a mapping of `file`.
fn identify(program: impl AsFd, file: &File) -> Option<Identity> {
    let mut question = [0; size_of::<u64>() + size_of::<Identity>()];

    bpf::run_on_mapping(program, file, &mut question)?;
    Some(Identity::split(u64::split(&question)?.1)?.0)
}

/// Whether the module takes deferred requests on this kernel.
fn can_defer() -> Result<bool> {
    let object = ObjectBuilder::default().open_memory(&CAN_DEFER.0)?;
    let object = object.load().context(REFUSED)?;
    let program = object.progs_mut().next().expect("it has one");

    Ok(program.test_run(Default::default())?.return_value != 0)
}

fn attach_kprobe(program: &ProgramMut, function: &str) -> Result<Link> {
    let name = text::printable(function.as_bytes());

    program.attach_kprobe(false, function).map_err(|error| {
        let symbols = fs::read_to_string("/proc/kallsyms").unwrap_or_default();
        let names = symbols.lines().map(|line| line.split_whitespace().nth(2));

        match names.filter(|&it| it == Some(function)).count() {
            0 => {
                anyhow!("the kernel has no function {name}, or has inlined it; see /proc/kallsyms")
            }
            1 => anyhow::Error::new(error).context(format!("the kernel will not probe {name}")),
            count => anyhow!("cannot probe {name}: the kernel has {count} functions of that name"),
        }
    })
}

pub struct Probes {
    timers: Option<Timers>,
    links: Vec<Link>,
    tracking: Vec<&'static str>,
    event_mark: u64,
    /// The process that will own the uprobes, if there are any, until [`Self::probing`] takes it.
    guard: Option<Client>,
    object: Object,
}

impl Probes {
    pub fn load(source: &Source, target: &Found, cut: Cut, verbose: bool) -> Result<Self> {
        let print: fn(PrintLevel, String) = |_, message| crate::streams::print_lines(message);
        libbpf_rs::set_print(verbose.then_some((PrintLevel::Info, print)));

        let guard = source.has_uprobes().then(Client::start).transpose();
        let guard = guard.context("cannot start the process that guards the uprobes")?;
        let bytes = match (can_defer()?, source.has_uprobes()) {
            (true, false) => DEFERRED,
            (true, true) => DEFERRED_UPROBES,
            (false, false) => WALKED,
            (false, true) => WALKED_UPROBES,
        };
        let cpus = libbpf_rs::num_possible_cpus()?;
        let ring_bytes = source.ring_bytes(cpus);
        let config = Config {
            target: target.cgroup,
            wake_at: ring_bytes as u64 / 16,
            event_mark: fastrand::u64(1..),
            scope: target.scope as u32,
            padding: 0,
            pid_namespace: fs::metadata("/proc/self/ns/pid")?.ino() as u32,
            max_stack: cut.max_stack,
            stack_skip: cut.stack_skip,
            waits: matches!(source, Source::Sleeps | Source::Locks).into(),
            locks: matches!(source, Source::Locks).into(),
            threads_only: target.threads_only.into(),
            leaks: matches!(source, Source::Allocators { leaks: true }).into(),
            page_size: page_size() as u32,
        };

        let mut object = ObjectBuilder::default().open_memory(&bytes.0)?;
        for mut map in object.maps_mut() {
            match map.name().to_str() {
                Some("ring") => map.set_max_entries(ring_bytes as u32)?,
                Some(".rodata.config") => map.set_initial_value(config.as_bytes())?,
                Some("targets") => map.set_max_entries(target.ids.len().max(1) as u32)?,
                Some("walk_rooms") => map.set_max_entries((cpus + SPARE_WALK_ROOMS) as u32)?,
                _ => {}
            }
        }
        let tracking = source.tracking(target.scope);
        let wanted = [&tracking[..], &ON_DEMAND, source.programs()].concat();
        for mut program in object.progs_mut() {
            program.set_autoload(wanted.iter().any(|&name| program.name() == name));
        }

        let probes = Self {
            object: object.load().context(REFUSED)?,
            timers: None,
            links: Vec::new(),
            tracking,
            event_mark: config.event_mark,
            guard,
        };
        probes.meet_tool()?;
        for (id, flags) in &target.ids {
            (probes.map("targets")).update(id.as_bytes(), flags.as_bytes(), MapFlags::ANY)?;
        }
        Ok(probes)
    }

    /// Tells the programs which processes are the tool's. This thread must be the one that reads.
    fn meet_tool(&self) -> Result<()> {
        let guard = self.guard.as_ref().map_or(std::process::id(), Client::pid);
        let program = self.program("meet_tool");
        let status = bpf::run(&program, &mut guard.to_ne_bytes())?;

        // SAFETY: The program is loaded, and nothing uses its descriptor again.
        unsafe { sys::bpf_program__unload(program.as_libbpf_object().as_ptr()) };
        match status {
            0 => Ok(()),
            _ => Err(anyhow!("the process that guards the uprobes has gone")),
        }
    }

    fn program(&self, name: &str) -> ProgramMut<'_> {
        let mut programs = self.object.progs_mut();

        programs
            .find(|it| it.name() == name)
            .expect("it is in record.bpf.c")
    }

    fn map(&self, name: &str) -> libbpf_rs::Map<'_> {
        let mut maps = self.object.maps();

        maps.find(|it| it.name() == name).expect("it is in bpf/")
    }

    fn attach(&self, name: &str) -> Result<Link> {
        let program = self.program(name);
        let section = program.section().to_string_lossy().into_owned();

        program
            .attach()
            .with_context(|| format!("cannot attach to {section}"))
    }

    /// Starts to follow processes and their mappings.
    pub fn track(&mut self) -> Result<()> {
        for &name in &self.tracking {
            if self.object.progs().any(|it| it.name() == name) {
                self.links.push(self.attach(name)?);
            }
        }
        Ok(())
    }

    /// Starts to take samples.
    pub fn sample(&mut self, source: &Source) -> Result<()> {
        let program = self.program(source.programs()[0]);
        let mut links = Vec::new();
        let mut timers = None;

        match source {
            &Source::Timer { frequency } => {
                links.push(self.attach("on_hotplug")?);
                timers = Some(Timers::start(Some(frequency), &program)?);
            }
            Source::PageFaults => {
                links.push(self.attach("on_hotplug")?);
                timers = Some(Timers::start(None, &program)?);
            }
            Source::Allocators { .. } => links.push(self.attach("hold_mapper")?),
            Source::Function(_) => {}
            Source::Kprobe { function } => links.push(attach_kprobe(&program, function)?),
            Source::Sleeps | Source::Locks => {
                for name in source.programs() {
                    links.push(self.attach(name)?);
                }
            }
            Source::Tracepoint { category, name } => {
                let link = program.attach_tracepoint(category, name);
                links.push(link.with_context(|| format!("cannot attach to {category}:{name}"))?);
            }
        }
        self.links.append(&mut links);
        self.timers = timers;
        Ok(())
    }

    /// Starts to sample the CPUs that have come online since the last call.
    pub fn follow_cpus(&mut self) {
        if let Some(mut timers) = self.timers.take() {
            let steps = || bpf::get_variable(&self.map(".data.hotplug"));
            timers.renew(steps, &self.program("on_timer"));
            self.timers = Some(timers);
        }
    }

    /// For each CPU that came online, the longest that it can have gone unsampled.
    pub fn gaps(&self) -> BTreeMap<usize, Duration> {
        let timers = self.timers.as_ref();

        timers.map(|timers| timers.gaps.clone()).unwrap_or_default()
    }

    /// A way to ask what the kernel knows a file by.
    pub fn identifier(&self) -> Result<Identify> {
        let program = self.program("identify_mapping");
        let program = program.as_fd().try_clone_to_owned()?;

        Ok(Box::new(move |file| identify(&program, file)))
    }

    /// The tool's side of the programs that read scripts.
    pub fn runtimes(&self) -> Result<Recording> {
        Recording::new(self.identifier()?, |name| self.handle(name))
    }

    fn handle(&self, name: &str) -> Result<MapHandle> {
        Ok((&self.map(name)).try_into()?)
    }

    /// What looks after the uprobes of `source`, if it has any.
    pub fn probing(&mut self, source: &Source, target: &Found) -> Result<Option<Probing>> {
        let Some(guard) = self.guard.take() else {
            return Ok(None);
        };
        let programs = uprobes::Programs {
            handler: Program::id_from_fd(self.program(source.programs()[0]).as_fd())?,
            count_users: Program::id_from_fd(self.program("count_users").as_fd())?,
            layers: Layers {
                locate_mapping: self
                    .program("locate_mapping")
                    .as_fd()
                    .try_clone_to_owned()?,
                located: self.handle(".data.located")?,
            },
            event_mark: self.event_mark,
            list_unprobed: self.attach("list_unprobed")?,
            wanted_slots: self.handle(".data.slots")?,
            membership: self.handle(".data.members")?,
        };
        let reach = match target.scope {
            Scope::All => Reach::Everywhere,
            _ if target.threads_only => Reach::Threads,
            _ => Reach::Family,
        };
        let subject = match source {
            Source::Function(function) => Subject::Function(function.clone()),
            _ => Subject::Allocators(Box::new(Allocators::new(
                self.handle("roles")?,
                self.handle("examined")?,
                self.identifier()?,
                matches!(source, Source::Allocators { leaks: true }),
            ))),
        };
        let uprobes = Uprobes::new(guard, programs, reach)?;

        Ok(Some(Probing { uprobes, subject }))
    }

    /// The ring of records. A negative result of `take` interrupts reading.
    pub fn ring<'a>(&self, take: impl FnMut(&[u8]) -> i32 + 'a) -> Result<RingBuffer<'a>> {
        let map = self.map("ring");
        let mut builder = RingBufferBuilder::new();

        builder.add(&map, take)?;
        Ok(builder.build()?)
    }

    /// Runs an iterator program on each task, and passes on the records.
    pub fn for_each_task(&self, name: &str, take: impl FnMut(&[u8])) -> Result<()> {
        bpf::iterate(&self.attach(name)?, take).context("cannot list the tasks")
    }

    /// The kernel function around `address`.
    pub fn kernel_function(&self, address: u64) -> String {
        let mut symbol = [0; 512];
        symbol[..8].copy_from_slice(&address.to_ne_bytes());
        let _ = bpf::run(self.program("name_kernel_address"), &mut symbol);

        // A module's name follows a space. An address that has no name comes back as a number.
        match text::until_zero(&symbol[8..])
            .split(|&byte| byte == b' ')
            .next()
        {
            None | Some([] | [b'0', b'x', ..]) => "[unknown]".into(),
            Some(name) => ustack_symbols::demangled(name),
        }
    }

    /// Sets the variable that has a section to itself.
    pub fn set_variable<T: Plain>(&self, section: &str, value: &[T]) {
        bpf::set_variable(&self.map(section), value);
    }

    pub fn losses(&self) -> Losses {
        bpf::get_variable(&self.map(".data.losses"))
    }

    /// How often the kernel skipped a program that matters, because the CPU was already in one.
    pub fn skipped(&self) -> u64 {
        let is_harmless =
            |name: &OsStr| name == "on_exec" || ON_DEMAND.iter().any(|&it| name == it);
        let programs = self.object.progs();

        (programs.filter(|it| it.autoload() && !is_harmless(it.name())))
            .map(times_skipped)
            .sum()
    }

    /// How many of those were changes of mappings, by processes that are not known.
    pub fn skipped_mappings(&self) -> u64 {
        times_skipped(self.program("on_mapping"))
    }
}

fn times_skipped(program: impl AsFd) -> u64 {
    let mut info = sys::bpf_prog_info::default();
    let mut size = size_of_val(&info) as u32;
    let fd = program.as_fd().as_raw_fd();

    // SAFETY: `info` is as large as `size` says, and its null pointers ask for nothing.
    unsafe { sys::bpf_obj_get_info_by_fd(fd, (&raw mut info).cast(), &mut size) };
    info.recursion_misses
}
