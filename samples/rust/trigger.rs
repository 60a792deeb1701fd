// SPDX-License-Identifier: GPL-2.0

//! The events that make the tracer request a stack: the safe side of `sources.c`.

use crate::{
    recorder::Recorder,
    Tracer, //
};
use kernel::{
    error::to_result,
    prelude::*,
    task::Pid,
    time::NSEC_PER_SEC, //
};
use ustack::Registration;

type Hit = unsafe extern "C" fn(*const c_void);

extern "C" {
    fn ustack_sample_on_syscalls(func: Hit, data: *const c_void) -> c_int;
    fn ustack_sample_on_switches(func: Hit, data: *const c_void) -> c_int;
    fn ustack_sample_on_timer(func: Hit, data: *const c_void, period_ns: u32) -> c_int;
    fn ustack_sample_stop();
    fn ustack_sample_process_of(pid: Pid) -> Pid;
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Trigger {
    None,
    Syscall,
    Timer,
    Switch,
}

impl Trigger {
    const ALL: [Self; 4] = [Self::None, Self::Syscall, Self::Timer, Self::Switch];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Syscall => "syscall",
            Self::Timer => "timer",
            Self::Switch => "switch",
        }
    }

    pub(crate) fn named(word: &str) -> Option<Self> {
        Self::ALL
            .into_iter()
            .find(|trigger| trigger.name().eq_ignore_ascii_case(word))
    }
}

/// The source of events that `sources.c` runs.
///
/// # Invariants
///
/// No other `Source` exists, and `sources.c` runs the source for `trigger` with `tracer` as data.
pub(crate) struct Source {
    tracer: Tracer,
    trigger: Trigger,
    period_ns: u32,
}

impl Source {
    /// # Safety
    ///
    /// No other `Source` may exist.
    pub(crate) unsafe fn new(tracer: Tracer, frequency: u32) -> Self {
        // INVARIANT: The caller promises the first half, so nothing runs.
        Self {
            tracer,
            trigger: Trigger::None,
            period_ns: NSEC_PER_SEC as u32 / frequency.max(1),
        }
    }

    pub(crate) fn trigger(&self) -> Trigger {
        self.trigger
    }

    /// Changes the trigger. If the new one cannot be had, the old one goes on.
    pub(crate) fn switch_to(&mut self, trigger: Trigger) -> Result {
        let old = self.trigger;
        if trigger == old {
            return Ok(());
        }
        self.start(trigger).inspect_err(|_| {
            // If even that fails, the trigger reads as "none".
            let _ = self.start(old);
        })
    }

    fn start(&mut self, trigger: Trigger) -> Result {
        self.stop();
        let data = core::ptr::from_ref::<Registration<Recorder>>(&self.tracer).cast();
        // SAFETY: By the type invariant, nobody else starts a source, and ours is stopped. `data`
        // is what the handlers need, and `self` keeps it alive until the source is stopped.
        to_result(unsafe {
            match trigger {
                Trigger::None => 0,
                Trigger::Syscall => ustack_sample_on_syscalls(on_syscall, data),
                Trigger::Timer => ustack_sample_on_timer(on_timer, data, self.period_ns),
                Trigger::Switch => ustack_sample_on_switches(on_switch, data),
            }
        })?;
        // INVARIANT: That source runs now.
        self.trigger = trigger;
        Ok(())
    }

    fn stop(&mut self) {
        // SAFETY: By the type invariant, `&mut self` excludes all other callers of `sources.c`.
        unsafe { ustack_sample_stop() };
        // INVARIANT: Nothing runs now.
        self.trigger = Trigger::None;
    }
}

impl Drop for Source {
    fn drop(&mut self) {
        self.stop();
    }
}

macro_rules! handler {
    ($name:ident, $trigger:expr) => {
        /// # Safety
        ///
        /// `data` must point to a live `Registration<Recorder>`.
        unsafe extern "C" fn $name(data: *const c_void) {
            // SAFETY: The caller promises this.
            Recorder::hit(unsafe { &*data.cast() }, $trigger);
        }
    };
}

handler!(on_syscall, Trigger::Syscall);
handler!(on_timer, Trigger::Timer);
handler!(on_switch, Trigger::Switch);

/// The global ID of the process that the current task knows as `pid`.
pub(crate) fn process_of(pid: Pid) -> Result<Pid> {
    // SAFETY: The function takes any number.
    match unsafe { ustack_sample_process_of(pid) } {
        0 => Err(ESRCH),
        process => Ok(process),
    }
}
