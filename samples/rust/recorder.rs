// SPDX-License-Identifier: GPL-2.0

//! The tracer itself: it requests stacks, and writes both halves down as text.

use crate::{
    ring::Ring,
    trigger::Trigger, //
};
use kernel::{
    fmt::{
        self,
        Write, //
    },
    prelude::*,
    str::Formatter,
    sync::atomic::{
        Atomic,
        Relaxed, //
    },
    task::Pid,
    time::{
        Instant,
        Monotonic, //
    }, //
};
use ustack::{
    Cookie,
    Frame,
    Registration,
    Trace,
    Tracer, //
};

/// Room for the longest line of any record.
const LINE: usize = 128;

#[pin_data]
pub(crate) struct Recorder {
    process: Atomic<Pid>,
    dropped: Atomic<usize>,
    start: Instant<Monotonic>,
    #[pin]
    records: Ring,
}

impl Recorder {
    pub(crate) fn new(bytes: usize) -> impl PinInit<Self, Error> {
        try_pin_init!(Self {
            process: Atomic::new(0),
            dropped: Atomic::new(0),
            start: Instant::now(),
            records <- Ring::new(bytes),
        })
    }

    pub(crate) fn process(&self) -> Pid {
        self.process.load(Relaxed)
    }

    pub(crate) fn set_process(&self, process: Pid) {
        self.process.store(process, Relaxed);
    }

    pub(crate) fn records(&self) -> &Ring {
        &self.records
    }

    pub(crate) fn dropped(&self) -> usize {
        self.dropped.load(Relaxed)
    }

    /// Handles an event. This runs in interrupts and in the scheduler, so it must not sleep.
    pub(crate) fn hit(this: &Registration<Self>, trigger: Trigger) {
        let process = this.process();
        if process == 0 || process != current!().group_leader().pid() {
            return;
        }
        // ustack counts the requests that it refuses.
        let Ok(request) = this.request() else {
            return;
        };
        this.record(&mut [0; LINE], |text| {
            text.write_fmt(fmt!(
                "request cookie={} tid={} trigger={} time={}\n",
                request.cookie(),
                current!().pid(),
                trigger.name(),
                this.start.elapsed().as_nanos(),
            ))
        });
    }

    /// Has `print` write a record in `scratch`, and then keeps all of it or drops all of it.
    fn record(&self, scratch: &mut [u8], print: impl FnOnce(&mut Formatter<'_>) -> fmt::Result) {
        let mut text = Formatter::new(scratch);
        let printed = print(&mut text).map(|()| text.bytes_written());
        let record = printed.ok().and_then(|length| scratch.get(..length));
        if !record.is_some_and(|record| self.records.push(record)) {
            self.dropped.add(1, Relaxed);
        }
    }
}

impl Tracer for Recorder {
    fn deliver(&self, trace: &Trace<'_>, cookie: Cookie) {
        let frames = trace.addresses().len();
        // Without memory the record does not fit, and is counted as dropped.
        let mut scratch = KVVec::from_elem(0, (frames + 1) * LINE, GFP_KERNEL).unwrap_or_default();
        self.record(&mut scratch, |text| {
            text.write_fmt(fmt!(
                "stack cookie={} tid={} frames={} end={}\n",
                cookie,
                current!().pid(),
                frames,
                trace.end(),
            ))?;
            trace
                .frames()
                .try_for_each(|frame| print_frame(text, &frame))
        });
    }
}

fn print_frame(text: &mut impl Write, frame: &Frame) -> fmt::Result {
    text.write_fmt(fmt!("  {:#x} {} ", frame.address(), frame.method()))?;
    match frame.file_offset() {
        Some(offset) => text.write_fmt(fmt!("{:#x} ", offset))?,
        None => text.write_str("- ")?,
    }
    match frame.build_id() {
        Some(id) => id
            .iter()
            .try_for_each(|byte| text.write_fmt(fmt!("{:02x}", byte)))?,
        None => text.write_str("-")?,
    }
    text.write_str(if frame.is_trusted() { "\n" } else { " ?\n" })
}
