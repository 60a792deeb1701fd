// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `cpu` and `page-faults`, which a perf event on each CPU counts.

mod per_cpu;

use std::time::Duration;
use std::{fmt, mem};

use anyhow::Result;
use ustack_probes::bpf::Variable;
use ustack_probes::wire::Scope;
use ustack_probes::{Plan, Recorder};
use ustack_profile::Unit;

use crate::{by_name, objects, Event, Found, Loss, Source, Syntax};
use per_cpu::Timers;

pub const CPU: Syntax = Syntax {
    form: "cpu",
    help: "time on a CPU, sampled HZ times a second",
    parse: |text| by_name(text, Counted::Cpu),
};

pub const PAGE_FAULTS: Syntax = Syntax {
    form: "page-faults",
    help: "page faults",
    parse: |text| match text.eq_ignore_ascii_case("faults") {
        true => by_name("page-faults", Counted::PageFaults),
        false => by_name(text, Counted::PageFaults),
    },
};

#[derive(PartialEq, Eq)]
enum Counted {
    Cpu,
    PageFaults,
}

impl fmt::Display for Counted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Cpu => "cpu",
            Self::PageFaults => "page-faults",
        })
    }
}

impl Event for Counted {
    fn unit(&self, frequency: u32) -> Unit {
        match self {
            Self::Cpu => Unit::Ticks(Duration::from_secs(1) / frequency),
            Self::PageFaults => Unit::Hits,
        }
    }

    fn find(&self, frequency: u32, _: Scope) -> Result<Found> {
        let frequency = (*self == Self::Cpu).then_some(frequency);
        let plan = Plan {
            helpers: vec!["on_hotplug"],
            // The ring counts twice towards the tool's memory, so a slow timer gets a small one.
            ring_bytes_per_cpu: match frequency {
                Some(..100) => Plan::RING_BYTES_PER_CPU / 4,
                Some(..2000) => Plan::RING_BYTES_PER_CPU / 2,
                _ => Plan::RING_BYTES_PER_CPU,
            },
            stacks_repeat: false,
            ..Plan::new(objects!("timers"), &["on_timer"])
        };

        Ok(Found {
            plan,
            prepare: Box::new(move |recorder, _| {
                Ok(Box::new(Counting {
                    timers: Timers::new(frequency),
                    hotplug_steps: recorder.variable(".data.hotplug")?,
                }))
            }),
        })
    }
}

struct Counting {
    timers: Timers,
    hotplug_steps: Variable<u64>,
}

impl Source for Counting {
    fn start(&mut self, recorder: &mut Recorder) -> Result<()> {
        recorder.attach("on_hotplug")?;
        self.timers.start(&recorder.program("on_timer"))
    }

    fn attend(&mut self, recorder: &Recorder) {
        (self.timers).renew(|| self.hotplug_steps.get(), || recorder.program("on_timer"));
    }

    fn take_losses(&mut self) -> Vec<Loss> {
        let loss = |(cpu, gap): (_, Duration)| {
            let what = format!("ms at most of CPU {cpu}, as it came online");
            (gap.as_micros().div_ceil(1000) as u64, what)
        };

        mem::take(&mut self.timers.gaps)
            .into_iter()
            .map(loss)
            .collect()
    }
}
