// SPDX-License-Identifier: GPL-2.0

//! Passes each stack on to the trace events of `events.h`.

use kernel::bindings::unwind_stacktrace;
use ustack::{
    Cookie,
    Frame,
    Trace,
    Tracer, //
};

/// So few that a record, and the line that tracefs makes of it, each fit well within a page.
const CHUNK_FRAMES: usize = 64;

/// C's `struct ustack_bpf_chunk`.
#[repr(C)]
struct Chunk {
    index: u32,
    count: u32,
    nr: u32,
    end: u32,
    addresses: *const usize,
    methods: *const u8,
    flags: *const u8,
}

unsafe extern "C" {
    fn ustack_bpf_trace_stack(cookie: u64, stack: *const core::ffi::c_void);
    safe fn ustack_bpf_frames_enabled() -> bool;
    fn ustack_bpf_trace_frames(cookie: u64, chunk: *const Chunk);
}

/// The tracer that BPF programs request with.
pub(crate) struct Events;

impl Tracer for Events {
    fn deliver(&self, trace: &Trace<'_>, cookie: Cookie) {
        let stack: *const unwind_stacktrace = trace.as_raw();

        // SAFETY: `stack` is the argument of the callback that we are in.
        unsafe { ustack_bpf_trace_stack(cookie.as_raw(), stack.cast()) };
        if ustack_bpf_frames_enabled() {
            trace_chunks(trace, cookie);
        }
    }
}

/// The `USTACK_FRAME_*` bits that need no other field to explain them.
fn flags_of(frame: &Frame) -> u8 {
    u8::from(frame.is_trusted()) | (u8::from(frame.is_exact()) << 1)
}

fn trace_chunks(trace: &Trace<'_>, cookie: Cookie) {
    let mut runs = trace.addresses().chunks(CHUNK_FRAMES);
    let mut frames = trace.frames();
    // An empty stack still has a reason to tell.
    let count = runs.len().max(1) as u32;

    for index in 0..count {
        let addresses = runs.next().unwrap_or_default();
        let mut methods = [0; CHUNK_FRAMES];
        let mut flags = [0; CHUNK_FRAMES];

        for ((method, flags), frame) in methods.iter_mut().zip(&mut flags).zip(&mut frames) {
            *method = frame.method().as_raw() as u8;
            *flags = flags_of(&frame);
        }

        let chunk = Chunk {
            index,
            count,
            nr: addresses.len() as u32,
            end: trace.end().as_raw(),
            addresses: addresses.as_ptr(),
            methods: methods.as_ptr(),
            flags: flags.as_ptr(),
        };
        // SAFETY: Each of the chunk's arrays has at least `nr` elements.
        unsafe { ustack_bpf_trace_frames(cookie.as_raw(), &chunk) };
    }
}
