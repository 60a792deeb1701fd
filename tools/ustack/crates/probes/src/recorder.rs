// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Loading and attaching an event's BPF object, which includes `bpf/recorder.h`.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use anyhow::{Context, Result};
use bytemuck::Pod;
use libbpf_rs::libbpf_sys as sys;
use libbpf_rs::{
    AsRawLibbpf, Link, Map, MapCore, MapFlags, MapHandle, Object, ProgramMut, RingBuffer,
    RingBufferBuilder,
};
use ustack_profile::{text, Detail};

use crate::bpf::{self, Compiled, Plain, Variable};
use crate::sys::page_size;
use crate::wire::*;
use crate::{kernel_types, Cut, Slots};

pub(crate) const REFUSED: &str = "the kernel refused the BPF programs (-v tells why)";
const CAN_DEFER: &str = "/sys/module/ustack/parameters/can_defer";

/// For walks that sleep, beside one for each CPU.
const SPARE_WALK_ROOMS: usize = 32;
/// How many stacks the kernel remembers having sent. Each takes 2 KiB.
const SENT_STACKS: u32 = 1024;

/// Asks the kernel for the [`Identity`] that a mapping of a file has.
pub type Identify = Box<dyn Fn(&File) -> Option<Identity> + Send>;

/// What the programs know a recording's target by.
pub struct Target {
    pub scope: Scope,
    pub cgroup: u64,
    /// Processes and threads, with their `TARGET_*` flags.
    pub ids: BTreeMap<u32, u32>,
    pub threads_only: bool,
}

/// What an event needs loaded.
pub struct Plan {
    /// Its object for a kernel where the module can defer, and its object for the others.
    pub objects: [&'static Compiled; 2],
    /// The programs that take samples.
    pub samplers: Vec<&'static str>,
    /// The programs that [`Recorder::track`] attaches after its own.
    pub trackers: Vec<&'static str>,
    /// The other programs.
    pub helpers: Vec<&'static str>,
    /// The value of the `__u32` in the section `.rodata.event`, if it has one.
    pub setting: u32,
    pub ring_bytes_per_cpu: usize,
    /// Whether it pays to send a stack once, and after that its ID.
    pub stacks_repeat: bool,
}

impl Plan {
    pub const RING_BYTES_PER_CPU: usize = 4 << 20;

    pub fn new(objects: [&'static Compiled; 2], samplers: &[&'static str]) -> Self {
        Self {
            objects,
            samplers: samplers.into(),
            trackers: Vec::new(),
            helpers: Vec::new(),
            setting: 0,
            ring_bytes_per_cpu: Self::RING_BYTES_PER_CPU,
            stacks_repeat: true,
        }
    }
}

/// What the user wants of each sample.
#[derive(Clone, Copy)]
pub struct Settings {
    pub cut: Cut,
    pub detail: Detail,
}

/// Names the kernel's functions.
pub struct KernelSymbols(OwnedFd, Variable<KernelSymbol>);

impl KernelSymbols {
    /// The symbol of the function around `address`.
    pub fn around(&self, address: u64) -> Option<Vec<u8>> {
        bpf::run(&self.0, &mut address.to_ne_bytes()).ok()?;
        let symbol = self.1.get();

        // A module's name follows a space. An address that has no name comes back as a number.
        match text::until_zero(&symbol.name)
            .split(|&byte| byte == b' ')
            .next()?
        {
            [] | [b'0', b'x', ..] => None,
            name => Some(name.into()),
        }
    }
}

/// The loaded programs of a recording.
pub struct Recorder {
    links: Vec<Link>,
    trackers: Vec<&'static str>,
    /// The programs that have the runtimes' slots.
    senders: Vec<&'static str>,
    config: Config,
    ring_bytes: usize,
    losses: Variable<Losses>,
    period: Variable<Period>,
    object: Object,
}

/// The programs that follow tasks and their mappings, in the order of attaching.
fn trackers(scope: Scope, can_defer: bool) -> Vec<&'static str> {
    let mut programs = vec!["on_free", "on_mapping", "on_fork"];

    programs.extend(can_defer.then_some("on_stack"));
    programs.extend((scope == SCOPE_COMMAND).then_some("on_exec"));
    programs.extend((scope == SCOPE_CGROUP).then_some("on_move"));
    programs
}

fn find_map<'a>(object: &'a Object, name: &str) -> Map<'a> {
    let map = object.maps().find(|it| it.name() == name);

    map.unwrap_or_else(|| panic!("the BPF object has no map {name}"))
}

impl Recorder {
    /// Loads the programs, and attaches none. The module `ustack_bpf` must be loaded.
    pub fn load(plan: Plan, target: &Target, Settings { cut, detail }: Settings) -> Result<Self> {
        let can_defer = fs::read(CAN_DEFER).is_ok_and(|it| it.starts_with(b"Y"));
        let cpus = libbpf_rs::num_possible_cpus()?;
        let ring_bytes = cpus.clamp(2, 32).next_power_of_two() * plan.ring_bytes_per_cpu;
        let config = Config {
            cgroup: target.cgroup,
            wake_at: ring_bytes as u64 / 16,
            scope: target.scope,
            threads_only: target.threads_only.into(),
            max_frames: cut.stack_skip + cut.max_stack,
            page_size: page_size() as u32,
            wants_cgroups: (detail >= Detail::Origins).into(),
            wants_times: (detail >= Detail::Moments).into(),
            wants_stack_ids: plan.stacks_repeat.into(),
            never: 0,
        };

        let trackers = [trackers(target.scope, can_defer), plan.trackers].concat();
        let on_demand = [
            "meet_tool",
            "list_processes",
            "end_period",
            "identify_mapping",
            "name_kernel_address",
        ];
        let wanted = [&trackers, &plan.samplers, &plan.helpers, &on_demand[..]].concat();

        let object = kernel_types::load(plan.objects[usize::from(!can_defer)], |object| {
            for mut map in object.maps_mut() {
                match map.name().to_str().unwrap_or_default() {
                    "ring" => map.set_max_entries(ring_bytes as u32)?,
                    ".rodata.config" => map.set_initial_value(config.as_bytes())?,
                    ".rodata.event" => map.set_initial_value(plan.setting.as_bytes())?,
                    "targets" => map.set_max_entries(target.ids.len().max(1) as u32)?,
                    "walk_rooms" => map.set_max_entries((cpus + SPARE_WALK_ROOMS) as u32)?,
                    "sent_stacks" if plan.stacks_repeat => map.set_max_entries(SENT_STACKS)?,
                    "sent_stacks" => map.set_max_entries(1)?,
                    _ => {}
                }
            }
            for mut program in object.progs_mut() {
                program.set_autoload(wanted.iter().any(|&name| program.name() == name));
            }
            Ok(())
        })?;
        for (id, flags) in &target.ids {
            find_map(&object, "targets").update(id.as_bytes(), flags.as_bytes(), MapFlags::ANY)?;
        }
        let recorder = Self {
            links: Vec::new(),
            trackers,
            senders: if can_defer {
                vec!["on_stack"]
            } else {
                plan.samplers
            },
            config,
            ring_bytes,
            losses: Variable::map(find_map(&object, ".data.losses"))?,
            period: Variable::map(find_map(&object, ".data.period"))?,
            object,
        };
        recorder.run_once("meet_tool", &mut [0; 8])?;
        Ok(recorder)
    }

    pub fn scope(&self) -> Scope {
        self.config.scope
    }

    pub fn threads_only(&self) -> bool {
        self.config.threads_only != 0
    }

    pub fn ring_bytes(&self) -> usize {
        self.ring_bytes
    }

    pub fn program(&self, name: &str) -> ProgramMut<'_> {
        let program = self.object.progs_mut().find(|it| it.name() == name);

        program.unwrap_or_else(|| panic!("the BPF object has no program {name}"))
    }

    /// A descriptor of a program, for [`bpf::run`].
    pub fn program_fd(&self, name: &str) -> Result<OwnedFd> {
        Ok(self.program(name).as_fd().try_clone_to_owned()?)
    }

    /// Runs a `syscall` program and unloads it, which frees a descriptor. Returns its result.
    pub fn run_once(&self, name: &str, argument: &mut [u8]) -> Result<i32> {
        let program = self.program(name);
        let result = bpf::run(&program, argument)?;

        // SAFETY: The program is loaded, and nothing uses its descriptor again.
        unsafe { sys::bpf_program__unload(program.as_libbpf_object().as_ptr()) };
        Ok(result)
    }

    pub fn map(&self, name: &str) -> Result<MapHandle> {
        Ok((&find_map(&self.object, name)).try_into()?)
    }

    /// The variable that has this `section` to itself.
    pub fn variable<T: Pod>(&self, section: &str) -> Result<Variable<T>> {
        Ok(Variable::map(find_map(&self.object, section))?)
    }

    /// Attaches a program to what its section names, for as long as the link lives.
    pub fn link(&self, name: &str) -> Result<Link> {
        let program = self.program(name);
        let section = program.section().to_string_lossy().into_owned();

        program
            .attach()
            .with_context(|| format!("cannot attach to {section}"))
    }

    /// The same, for the rest of the recording.
    pub fn attach(&mut self, name: &str) -> Result<()> {
        self.link(name).map(|link| self.keep(link))
    }

    pub fn keep(&mut self, link: Link) {
        self.links.push(link);
    }

    /// Starts to follow processes and their mappings.
    pub fn track(&mut self) -> Result<()> {
        (self.trackers.clone().into_iter()).try_for_each(|name| self.attach(name))
    }

    /// Runs an iterator program on each task, and passes on the records.
    pub fn for_each_task(&self, name: &str, take: impl FnMut(&[u8])) -> Result<()> {
        bpf::iterate(&self.link(name)?, take).context("cannot list the tasks")
    }

    /// Has the programs send the samples that they hold back. The last period stops sampling.
    pub fn end_period(&mut self, is_last: bool) -> Result<()> {
        self.period.set(Period {
            number: self.period.get().number.wrapping_add(1),
            goes_on: (!is_last).into(),
        });
        self.for_each_task("end_period", |_| ())
    }

    /// The ring of records. A negative result of `take` interrupts reading.
    pub fn ring<'a>(&self, take: impl FnMut(&[u8]) -> i32 + 'a) -> Result<RingBuffer<'a>> {
        let map = find_map(&self.object, "ring");
        let mut builder = RingBufferBuilder::new();

        builder.add(&map, take)?;
        Ok(builder.build()?)
    }

    pub fn identifier(&self) -> Result<Identify> {
        let program = self.program_fd("identify_mapping")?;

        Ok(Box::new(move |file| {
            let mut question = FileQuestion::default();
            bpf::run_on_mapping(&program, file, bytemuck::bytes_of_mut(&mut question))?;
            Some(question.answer)
        }))
    }

    pub fn kernel_symbols(&self) -> Result<KernelSymbols> {
        let program = self.program_fd("name_kernel_address")?;

        Ok(KernelSymbols(program, self.variable(".data.symbol")?))
    }

    pub fn slots(&self) -> Result<Slots> {
        let senders = self.senders.iter().map(|name| self.program_fd(name));

        Ok(Slots {
            senders: senders.collect::<Result<_>>()?,
            ring: self.map("ring")?,
            config: self.config,
            counts: self.variable(".data.runtimes")?,
        })
    }

    pub fn losses(&self) -> Losses {
        self.losses.get()
    }

    /// How often the kernel skipped a program that matters, because the CPU was already in one.
    pub fn skipped(&self) -> u64 {
        let programs = self.object.progs().filter(|it| {
            let section = it.section();
            it.autoload()
                && it.name() != "on_exec"
                && section != "syscall"
                && section != "iter/task"
        });

        programs.map(times_skipped).sum()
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
