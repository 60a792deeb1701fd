// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A timeline for each thread, in the Firefox Profiler's processed format.

use std::collections::BTreeMap;
use std::io::{self, BufWriter, Write};
use std::time::Duration;

use flate2::write::GzEncoder;
use flate2::Compression;
use fxprof_processed_profile::{
    self as firefox, CategoryColor, CategoryHandle, CpuDelta, Frame, FrameFlags, FrameHandle,
    FrameInfo, MarkerTiming, ProcessHandle, StackHandle, StaticSchemaMarker,
    StaticSchemaMarkerField, StringHandle, ThreadHandle, Timestamp,
};

use rustc_hash::FxHashMap;
use ustack_profile::{Location, Moment, Profile, Stack, Unit};

/// A bar in the marker chart, as long as the wait.
struct Wait;

impl StaticSchemaMarker for Wait {
    const UNIQUE_MARKER_TYPE_NAME: &'static str = "Wait";
    const FIELDS: &'static [StaticSchemaMarkerField] = &[];

    fn name(&self, out: &mut firefox::Profile) -> StringHandle {
        out.intern_string("wait")
    }

    fn category(&self, _: &mut firefox::Profile) -> CategoryHandle {
        CategoryHandle::OTHER
    }

    fn string_field_value(&self, _: u32) -> StringHandle {
        unreachable!("it has no fields")
    }

    fn number_field_value(&self, _: u32) -> f64 {
        unreachable!("it has no fields")
    }
}

struct Timeline<'a> {
    profile: &'a Profile,
    out: firefox::Profile,
    user: CategoryHandle,
    kernel: CategoryHandle,
}

/// The stack that was seen last, whose names are those that stayed.
fn latest<'a>(stacks: impl Iterator<Item = &'a Stack>) -> Option<&'a Stack> {
    stacks.max_by_key(|stack| stack.moments.iter().map(|moment| moment.time).max())
}

fn process_name(stack: &Stack) -> &str {
    let program = stack.origin.as_ref().and_then(|it| it.program.as_deref());

    program.map_or(&*stack.thread, |it| it.rsplit('/').next().unwrap_or(it))
}

impl Timeline<'_> {
    fn timestamp(&self, time: u64) -> Timestamp {
        let start = self.profile.clock.as_nanos() as u64;

        Timestamp::from_nanos_since_reference(time.saturating_sub(start))
    }

    /// The frames of a location, outermost first.
    fn frames(&mut self, thread: ThreadHandle, location: &Location) -> Vec<FrameHandle> {
        let category = match location.in_kernel {
            true => self.kernel,
            false => self.user,
        };
        let frame = |function| {
            let frame = FrameInfo {
                frame: Frame::Label(self.out.intern_string(&location.label(function))),
                category_pair: category.into(),
                flags: FrameFlags::empty(),
            };
            self.out.intern_frame(thread, frame)
        };

        location.functions.iter().rev().map(frame).collect()
    }

    fn add_moment(&mut self, thread: ThreadHandle, stack: Option<StackHandle>, moment: Moment) {
        let start = self.timestamp(moment.time);
        let (cpu, mut weight) = match self.profile.unit {
            Unit::Ticks(period) => (period.into(), moment.weight),
            Unit::Nanoseconds => {
                let end = self.timestamp(moment.time.saturating_add(moment.weight));
                let timing = MarkerTiming::Interval(start, end);
                let marker = self.out.add_marker(thread, timing, Wait);
                self.out.set_marker_stack(thread, marker, stack);
                (CpuDelta::ZERO, moment.weight.div_ceil(1000))
            }
            _ => (CpuDelta::ZERO, moment.weight),
        };

        // The format's weights have 32 bits.
        for _ in 0..weight.div_ceil(i32::MAX as u64).min(1 << 12) {
            let part = i32::try_from(weight).unwrap_or(i32::MAX);
            self.out.add_sample(thread, start, stack, cpu, part);
            weight -= part as u64;
        }
    }

    fn add_thread(&mut self, process: ProcessHandle, tid: u32, is_main: bool, stacks: &[&Stack]) {
        let thread = self
            .out
            .add_thread(process, tid, self.timestamp(0), is_main);

        if let Some(stack) = latest(stacks.iter().copied()) {
            self.out.set_thread_name(thread, &stack.thread);
        }
        let mut known = FxHashMap::default();
        for stack in stacks {
            let mut handle = None;
            for &id in stack.locations.iter().rev() {
                let new = || self.frames(thread, self.profile.location(id));
                for &frame in &*known.entry(id).or_insert_with(new) {
                    handle = Some(self.out.intern_stack(thread, handle, frame));
                }
            }
            for &moment in &stack.moments {
                self.add_moment(thread, handle, moment);
            }
        }
    }
}

pub fn write(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    let mut processes: BTreeMap<u32, BTreeMap<u32, Vec<&Stack>>> = BTreeMap::new();
    for stack in &profile.stacks {
        let (pid, tid) = stack.origin.as_ref().map_or((0, 0), |it| (it.pid, it.tid));
        let threads = processes.entry(pid).or_default();
        threads.entry(tid).or_default().push(stack);
    }

    let (interval, note) = match profile.unit {
        Unit::Ticks(period) => (period, ""),
        Unit::Nanoseconds => (Duration::from_millis(1), " (a sample is 1 µs)"),
        Unit::Bytes => (Duration::from_millis(1), " (a sample is a byte)"),
        _ => (Duration::from_millis(1), ""),
    };
    let title = format!("{}: {}{note}", profile.event, profile.target);
    let mut empty = firefox::Profile::new(&title, profile.start.into(), interval.into());
    empty.set_symbolicated(true);
    let mut timeline = Timeline {
        profile,
        user: empty.add_category("User", CategoryColor::Yellow),
        kernel: empty.add_category("Kernel", CategoryColor::Green),
        out: empty,
    };

    for (pid, threads) in processes {
        let name = latest(threads.values().flatten().copied()).map_or("", process_name);
        let process = timeline.out.add_process(name, pid, timeline.timestamp(0));
        for (tid, stacks) in threads {
            timeline.add_thread(process, tid, tid == pid, &stacks);
        }
    }

    let mut gzip = BufWriter::new(GzEncoder::new(out, Compression::new(2)));
    serde_json::to_writer(&mut gzip, &timeline.out)?;
    gzip.into_inner()?.finish().map(drop)
}
