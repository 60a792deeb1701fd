// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A timer on each CPU. The kernel ends a timer for good when its CPU goes offline.
//!
//! One without a frequency fires at each page fault instead.

use std::collections::BTreeMap;
use std::fs;
use std::os::fd::{IntoRawFd, RawFd};
use std::time::{Duration, Instant};

use anyhow::{bail, Context, Result};
use libbpf_rs::libbpf_sys::{self as sys, perf_event_attr};
use libbpf_rs::{Link, ProgramMut};

use ustack_probes::perf::{self, On};

struct Timer {
    /// Owns `fd`.
    _link: Link,
    fd: RawFd,
}

impl Timer {
    /// A timer that runs `program`, unless the CPU is offline.
    fn start(cpu: usize, frequency: Option<u32>, program: &ProgramMut) -> Result<Option<Self>> {
        let mut attr = perf_event_attr {
            type_: sys::PERF_TYPE_SOFTWARE,
            read_format: sys::PERF_FORMAT_TOTAL_TIME_ENABLED.into(),
            ..Default::default()
        };
        if let Some(frequency) = frequency {
            attr.config = sys::PERF_COUNT_SW_CPU_CLOCK.into();
            attr.__bindgen_anon_1.sample_freq = frequency.into();
            attr.set_freq(1);
            attr.set_exclude_idle(1);
        } else {
            attr.config = sys::PERF_COUNT_SW_PAGE_FAULTS.into();
            attr.__bindgen_anon_1.sample_period = 1;
        }
        let fd = match perf::open(attr, On::Cpu(cpu)) {
            Err(error) if error.raw_os_error() == Some(libc::ENODEV) => return Ok(None),
            event => event?.into_raw_fd(),
        };

        let _link = program.attach_perf_event(fd).inspect_err(|_| {
            // SAFETY: The descriptor is ours, since no link has taken it over.
            unsafe { libc::close(fd) };
        })?;
        Ok(Some(Self { _link, fd }))
    }

    /// For how many nanoseconds it has been enabled, or 0.
    fn age(&self) -> u64 {
        let mut values = [0u64; 2];

        // SAFETY: The buffer is as large as is said.
        unsafe { libc::read(self.fd, values.as_mut_ptr().cast(), size_of_val(&values)) };
        values[1]
    }

    fn is_running(&self) -> bool {
        let before = self.age();

        self.age() > before
    }
}

fn check_frequency(frequency: u32) -> Result<()> {
    let limit = fs::read_to_string("/proc/sys/kernel/perf_event_max_sample_rate");

    match limit.ok().and_then(|limit| limit.trim().parse().ok()) {
        Some(limit) if frequency > limit => {
            bail!("-F {frequency} is above kernel.perf_event_max_sample_rate, which is {limit}")
        }
        _ => Ok(()),
    }
}

pub struct Timers {
    frequency: Option<u32>,
    by_cpu: Vec<Option<Timer>>,
    /// The count of hotplug steps that every online CPU was last seen to have a timer at.
    steps_seen: Option<u64>,
    last_look: Instant,
    /// For each CPU that came online, the longest that it can have run without a timer.
    pub gaps: BTreeMap<usize, Duration>,
}

impl Timers {
    pub fn new(frequency: Option<u32>) -> Self {
        Self {
            frequency,
            by_cpu: Vec::new(),
            steps_seen: Some(0),
            last_look: Instant::now(),
            gaps: BTreeMap::new(),
        }
    }

    /// Starts them, after the kernel's hotplug steps have begun to be counted from 0.
    pub fn start(&mut self, program: &ProgramMut) -> Result<()> {
        self.frequency.map(check_frequency).transpose()?;
        self.last_look = Instant::now();
        let by_cpu: Result<_> = (0..libbpf_rs::num_possible_cpus()?)
            .map(|cpu| Timer::start(cpu, self.frequency, program))
            .collect();

        self.by_cpu = by_cpu.context("cannot start a timer")?;
        Ok(())
    }

    /// Gives a timer to each CPU that has come online. One that fails is tried again next time.
    pub fn renew<'a>(
        &mut self,
        count_steps: impl FnOnce() -> u64,
        program: impl Fn() -> ProgramMut<'a>,
    ) {
        let since = std::mem::replace(&mut self.last_look, Instant::now());
        let steps = count_steps();

        if self.steps_seen.replace(steps) == Some(steps) {
            return;
        }
        for (cpu, timer) in self.by_cpu.iter_mut().enumerate() {
            if timer.as_ref().is_some_and(Timer::is_running) {
                continue;
            }
            *timer = None;
            match Timer::start(cpu, self.frequency, &program()) {
                Ok(None) => continue,
                Ok(started) => *timer = started,
                Err(_) => self.steps_seen = None,
            }
            *self.gaps.entry(cpu).or_default() += since.elapsed();
        }
    }
}
