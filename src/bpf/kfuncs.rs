// SPDX-License-Identifier: GPL-2.0

//! The kfuncs that write frames into a program's buffer.
//!
//! A program chooses the size of a frame at run time, so these use the C API, which takes one.
//! Its buffers may be unaligned, and other CPUs may write to them meanwhile.

use kernel::{
    error::{
        from_result,
        to_result, //
    },
    prelude::*, //
};
use ustack::{
    Options,
    Start, //
};

const NO_WAIT: u32 = 1 << 0;
const NO_GUESS: u32 = 1 << 1;
pub(crate) const STACK_POINTERS: u32 = 1 << 2;

/// C's `struct ustack_bpf_walk`.
#[repr(C)]
struct Walk {
    frame_size: u32,
    flags: u32,
    stack_skip: u32,
    end: u32,
}

unsafe extern "C" {
    safe fn ustack_bpf_delivering(cookie: u64) -> *const c_void;
    fn ustack_trace_frames(
        trace: *const c_void,
        first: u32,
        frames: *mut u8,
        frame_size: usize,
        max_frames: u32,
    ) -> c_int;
    fn ustack_trace_stack_pointers(
        trace: *const c_void,
        first: u32,
        words: *mut u64,
        max_frames: u32,
    ) -> c_int;
    fn ustack_walk_atomic(
        from: Option<&Start>,
        options: *const Options,
        frames: *mut u8,
        frame_size: usize,
        max_frames: u32,
        end: *mut u32,
    ) -> c_int;
    fn ustack_walk_task(
        task: *mut c_void,
        options: *const Options,
        frames: *mut u8,
        frame_size: usize,
        max_frames: u32,
        end: *mut u32,
    ) -> c_int;
}

/// How many frames fit a buffer, which must have room for one.
fn room(size: u32, frame_size: u32) -> Result<u32> {
    size.checked_div(frame_size)
        .filter(|&room| room > 0)
        .ok_or(EINVAL)
}

/// The trace of `cookie`, if this task is inside its callback.
fn delivering(cookie: u64) -> Result<*const c_void> {
    let trace = ustack_bpf_delivering(cookie);

    (!trace.is_null()).then_some(trace).ok_or(ENOENT)
}

impl Walk {
    /// Copies a program's structure, which may be that of a later release, and the `N` words that
    /// may follow it.
    ///
    /// # Safety
    ///
    /// `walk` must be valid for reading `size` bytes.
    unsafe fn read<const N: usize>(walk: *const u8, size: usize) -> Result<(Self, [u64; N])> {
        let more = size.checked_sub(size_of::<Self>()).ok_or(EINVAL)?;
        let has_words = more >= size_of::<[u64; N]>();
        let known =
            size_of::<Self>().wrapping_add(if has_words { size_of::<[u64; N]>() } else { 0 });

        // SAFETY: Each offset is below `size`.
        if (known..size).any(|at| unsafe { walk.add(at).read_volatile() } != 0) {
            return Err(E2BIG);
        }
        // SAFETY: There are enough bytes, and any are valid for both types.
        unsafe {
            let words = has_words.then(|| {
                walk.add(size_of::<Self>())
                    .cast::<[u64; N]>()
                    .read_unaligned()
            });

            Ok((
                walk.cast::<Self>().read_unaligned(),
                words.unwrap_or([0; N]),
            ))
        }
    }

    fn options(&self) -> Result<Options> {
        if self.flags & !(NO_WAIT | NO_GUESS | STACK_POINTERS) != 0 {
            return Err(EINVAL);
        }
        let mut options = Options::new().stack_skip(self.stack_skip);

        if self.flags & NO_WAIT != 0 {
            options = options.no_wait();
        }
        if self.flags & NO_GUESS != 0 {
            options = options.no_guess();
        }
        if self.flags & STACK_POINTERS != 0 {
            options = options.stack_pointers();
        }
        Ok(options)
    }
}

/// `bpf_ustack_read()`.
///
/// # Safety
///
/// `frames` must be valid for writing `size` bytes.
#[no_mangle]
unsafe extern "C" fn ustack_bpf_read(
    cookie: u64,
    first: u32,
    frame_size: u32,
    frames: *mut u8,
    size: u32,
) -> c_int {
    from_result(|| {
        let (room, trace) = (room(size, frame_size)?, delivering(cookie)?);

        // SAFETY: This task is inside the callback of `trace`, and the buffer has that much `room`.
        Ok(unsafe { ustack_trace_frames(trace, first, frames, frame_size as usize, room) })
    })
}

/// `bpf_ustack_read_stack_pointers()`.
///
/// # Safety
///
/// `words` must be valid for writing `size` bytes.
#[no_mangle]
unsafe extern "C" fn ustack_bpf_read_stack_pointers(
    cookie: u64,
    first: u32,
    words: *mut u64,
    size: u32,
) -> c_int {
    from_result(|| {
        let (room, trace) = (room(size, u64::BITS / 8)?, delivering(cookie)?);

        // SAFETY: This task is inside the callback of `trace`, and the buffer has that much `room`.
        Ok(unsafe { ustack_trace_stack_pointers(trace, first, words, room) })
    })
}

/// Checks the arguments of a kfunc that walks, and calls `run` for the walk.
///
/// `run` takes the `N` words after the `Walk`, the options, the size of a frame, the number of frames
/// that fit the aligned buffer, and a place for the end.
///
/// # Safety
///
/// `walk` must be valid for reading and writing `walk_size` bytes.
unsafe fn walk_with<const N: usize>(
    walk: *mut u8,
    walk_size: u32,
    frames: *mut u8,
    size: u32,
    run: impl FnOnce(&[u64; N], &Options, usize, u32, &mut u32) -> c_int,
) -> Result<c_int> {
    // SAFETY: The caller promises that.
    let (wanted, more) = unsafe { Walk::read(walk, walk_size as usize) }?;
    let options = wanted.options()?;
    let room = room(size, wanted.frame_size)?;
    let mut end = 0;
    if !frames.cast::<u64>().is_aligned() {
        return Err(EINVAL);
    }

    let count = run(&more, &options, wanted.frame_size as usize, room, &mut end);
    to_result(count)?;

    // SAFETY: `Walk::read` has checked that `walk` is as large as a `Walk`.
    unsafe { (&raw mut (*walk.cast::<Walk>()).end).write_unaligned(end) };
    Ok(count)
}

/// `bpf_ustack_walk()`.
///
/// # Safety
///
/// The caller must be a sleepable program. `walk` must be valid for reading and writing `walk_size`
/// bytes, and `frames` for writing `size` bytes.
#[no_mangle]
unsafe extern "C" fn ustack_bpf_walk(
    walk: *mut u8,
    walk_size: u32,
    frames: *mut u8,
    size: u32,
) -> c_int {
    let walk_task = |_: &[u64; 0], options: &Options, frame_size, room, end: &mut u32| {
        let task = current!().as_ptr().cast();

        // SAFETY: The current task is alive and may sleep, and `walk_with` has checked the rest.
        unsafe { ustack_walk_task(task, options, frames, frame_size, room, end) }
    };

    // SAFETY: The caller promises that.
    from_result(|| unsafe { walk_with(walk, walk_size, frames, size, walk_task) })
}

/// `bpf_ustack_walk_atomic()`.
///
/// # Safety
///
/// `walk` must be valid for reading and writing `walk_size` bytes, and `frames` for writing `size`
/// bytes.
#[no_mangle]
unsafe extern "C" fn ustack_bpf_walk_atomic(
    walk: *mut u8,
    walk_size: u32,
    frames: *mut u8,
    size: u32,
) -> c_int {
    let walk_atomic = |more: &[u64; 3], options: &Options, frame_size, room, end: &mut u32| {
        let [ip, sp, fp] = *more;
        let from = (ip != 0).then_some(Start { ip, sp, fp });

        // SAFETY: `walk_with` has checked the arguments.
        unsafe { ustack_walk_atomic(from.as_ref(), options, frames, frame_size, room, end) }
    };

    // SAFETY: The caller promises that.
    from_result(|| unsafe { walk_with(walk, walk_size, frames, size, walk_atomic) })
}
