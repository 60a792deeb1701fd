// SPDX-License-Identifier: GPL-2.0

//! Writes frames into a tracer's buffer.

use core::ops::Range;
use core::ptr;

use kernel::prelude::*;

use crate::sys::c;
use crate::unwind::options::Options;
use crate::unwind::trace::{BasicFrame, FrameSize, Stack, Trace};

/// Writes `frame`, cut or padded with zeros to `size`.
///
/// # Safety
///
/// `to` is valid for writing `size` bytes.
unsafe fn write_frame(frame: &c::ustack_frame, to: *mut u8, size: FrameSize) {
    let known = size.bytes().min(FrameSize::WHOLE);

    // SAFETY: By the caller's guarantee. The structure has no padding.
    unsafe {
        ptr::copy_nonoverlapping(ptr::from_ref(frame).cast(), to, known);
        if size.bytes() > known {
            to.add(known)
                .write_bytes(0, size.bytes().wrapping_sub(known));
        }
    }
}

/// Writes those of the frames with these `indexes` that `trace` has, and returns their number.
///
/// # Safety
///
/// `to` is valid for writing `size` bytes for each of those frames. It need not be aligned.
pub(super) unsafe fn write_range(
    trace: &Trace<'_>,
    indexes: Range<usize>,
    mut to: *mut u8,
    size: FrameSize,
) -> usize {
    let mut next = || {
        let place = to;
        to = to.wrapping_add(size.bytes());
        place
    };

    // Profilers read this size for every sample.
    if size.bytes() == FrameSize::BASIC {
        // SAFETY: By the caller's guarantee.
        let write = |(_, frame)| unsafe { next().cast::<BasicFrame>().write_unaligned(frame) };
        return trace.basic_frames(indexes).map(write).count();
    }
    let frames = indexes.map_while(|index| trace.frame(index, size));
    // SAFETY: By the caller's guarantee.
    let write = |frame| unsafe { write_frame(&frame, next(), size) };
    frames.map(write).count()
}

/// A tracer's buffer for frames.
///
/// # Invariants
///
/// `start` is aligned for an address, and has room for as many frames of `size` bytes as the options
/// that it was made with ask for.
#[derive(Clone, Copy)]
pub(super) struct Buffer {
    start: *mut u8,
    size: FrameSize,
}

impl Buffer {
    /// Checks a tracer's arguments, and lowers `options.max_stack` to the frames that fit.
    ///
    /// # Safety
    ///
    /// `start` is null, or has room for `max_frames` of `frame_size` bytes while the result is in
    /// use. It is used with these `options` alone.
    pub(super) unsafe fn new(
        start: *mut u8,
        frame_size: usize,
        max_frames: c_uint,
        options: &mut Options,
    ) -> Result<Self> {
        let size = FrameSize::new(frame_size)?;
        if start.is_null() || !start.cast::<u64>().is_aligned() || max_frames == 0 {
            return Err(EINVAL);
        }

        // INVARIANT: By this limit, and the caller's guarantee.
        options.max_stack = options.most().min(max_frames as usize) as u32;
        Ok(Self { start, size })
    }
}

/// Writes the frames of `stack` that `options` ask for and the reason for their `end`, and returns
/// their number.
#[inline(always)]
pub(super) fn write_frames(
    stack: &Stack,
    options: &Options,
    buffer: Buffer,
    end: Option<&mut c::ustack_end>,
) -> c_int {
    let trace = stack.trace(options);

    if buffer.size.bytes() == FrameSize::ADDRESS {
        let (blocks, mut to) = (trace.addresses.chunks_exact(8), buffer.start.cast::<u64>());
        let mut write = |&address| {
            // SAFETY: By the buffer's invariant. Volatile keeps this from becoming a call of
            // `memcpy`, whose string instruction is slow to start.
            unsafe { to.write_volatile(address) };
            to = to.wrapping_add(1);
        };

        (blocks.clone()).for_each(|block| block.iter().for_each(&mut write));
        blocks.remainder().iter().for_each(write);
    } else {
        write_details(stack, options, buffer);
    }
    if let Some(end) = end {
        *end = trace.end as c::ustack_end;
    }
    trace.addresses.len() as c_int
}

/// As [`write_frames`], in a frame of its own.
#[inline(never)]
pub(super) fn write_shared(
    stack: &Stack,
    options: &Options,
    buffer: Buffer,
    end: Option<&mut c::ustack_end>,
) -> c_int {
    write_frames(stack, options, buffer, end)
}

/// Writes frames that are larger than an address.
#[inline(never)]
fn write_details(stack: &Stack, options: &Options, buffer: Buffer) {
    let trace = stack.trace(options);

    // SAFETY: By the buffer's invariant.
    unsafe { write_range(&trace, 0..usize::MAX, buffer.start, buffer.size) };
}
