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
    Frame,
    Options,
    Start, //
};

const NO_WAIT: u32 = 1 << 0;
const NO_GUESS: u32 = 1 << 1;
pub(crate) const STACK_POINTERS: u32 = 1 << 2;

/// `ENODATA`, for which the `kernel` crate of Linux 7.0 has no constant.
fn no_data() -> Error {
    Error::from_errno((kernel::bindings::ENODATA as c_int).wrapping_neg())
}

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
    fn ustack_trace_frame(trace: *const c_void, index: u32, frame: *mut u8, size: usize) -> c_int;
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
        let room = room(size, frame_size)?;
        let trace = ustack_bpf_delivering(cookie);
        if trace.is_null() {
            return Err(ENOENT);
        }

        let mut frame = frames;
        let mut written: c_int = 0;
        for index in first..first.saturating_add(room) {
            // SAFETY: This task is inside the callback that `trace` belongs to. `frame` is one of
            // the first `room` elements of the buffer.
            match to_result(unsafe { ustack_trace_frame(trace, index, frame, frame_size as usize) })
            {
                Err(error) if error == ENOENT => break,
                result => result?,
            }
            frame = frame.wrapping_add(frame_size as usize);
            written = written.saturating_add(1);
        }
        Ok(written)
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
        let (mut frame, mut written) = (Frame::default(), 0);
        let (to, frame_size) = ((&raw mut frame).cast(), size_of::<Frame>() as u32);

        for index in first..first.saturating_add(room(size, u64::BITS / 8)?) {
            // SAFETY: `to` has room for one frame, and any bytes are valid for it.
            match unsafe { ustack_bpf_read(cookie, index, frame_size, to, frame_size) } {
                0 => break,
                result => to_result(result)?,
            }
            let word = frame.stack_pointer().ok_or_else(no_data)?;

            // SAFETY: Fewer words have been written than the buffer has room for.
            unsafe { words.add(written).write_unaligned(word) };
            written = written.saturating_add(1);
        }
        Ok(written as c_int)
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
