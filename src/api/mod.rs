// SPDX-License-Identifier: GPL-2.0

//! The C API. `<linux/ustack.h>` and `Documentation/api.rst` state what callers must guarantee.

mod atomic;
mod frames;

use core::ptr::{self, NonNull};
use core::slice;

use kernel::bindings::{task_struct, unwind_callback_t, unwind_work};
use kernel::error::from_result;
use kernel::page::PAGE_SIZE;
use kernel::prelude::*;
use kernel::task::Task;

use crate::api::frames::{write_frames, write_range, Buffer};
use crate::deferred::registry::{self, Number};
use crate::deferred::{faultable, request};
use crate::sys::c::{self, unwind_stacktrace};
use crate::sys::cpu::ThisCpu;
use crate::sys::task::Current;
use crate::sys::task_work;
use crate::unwind::options::Options;
use crate::unwind::trace::{FrameSize, Trace};
use crate::unwind::{current, remote};

/// Returns the options and the timeout of a `struct ustack_opts` of any release.
///
/// # Safety
///
/// `opts` is null, or valid for `opts.size` bytes.
#[inline(always)]
unsafe fn read_options(opts: *const c::ustack_opts) -> Result<(Options, u32)> {
    const KNOWN: usize = size_of::<c::ustack_opts>();

    if opts.is_null() {
        return Ok((Options::default(), 0));
    }
    // SAFETY: By the caller's guarantee.
    let size = unsafe { (*opts).size } as usize;
    let unknown = size.checked_sub(KNOWN).ok_or(EINVAL)?;
    // SAFETY: By the caller's guarantee.
    let rest = || unsafe { slice::from_raw_parts(opts.add(1).cast::<u8>(), unknown) };
    if size > PAGE_SIZE || rest().iter().any(|&byte| byte != 0) {
        return Err(E2BIG);
    }

    // SAFETY: `size` is at least that of this release's structure.
    let opts = unsafe { &*opts };
    let options = Options::new(opts.flags, opts.max_stack, opts.stack_skip)?;
    Ok((options, opts.timeout_ms))
}

/// # Safety
///
/// As for [`registry::register`] and [`read_options`].
#[no_mangle]
unsafe extern "C" fn ustack_init(
    work: *mut unwind_work,
    func: unwind_callback_t,
    opts: *const c::ustack_opts,
) -> c_int {
    // SAFETY: By the caller's guarantees.
    from_result(|| unsafe {
        let options = read_options(opts).map(|(options, _)| options);
        registry::register(NonNull::new(work).ok_or(EINVAL)?, func, options).map(|()| 0)
    })
}

/// # Safety
///
/// As for [`registry::register`].
#[cfg_attr(CONFIG_UNWIND_USER, no_mangle)]
#[cfg_attr(not(CONFIG_UNWIND_USER), export_name = "ustack_deferred_init")]
unsafe extern "C" fn unwind_deferred_init(
    work: *mut unwind_work,
    func: unwind_callback_t,
) -> c_int {
    // SAFETY: By the caller's guarantees.
    unsafe { ustack_init(work, func, ptr::null()) }
}

/// # Safety
///
/// `work` is null or valid.
#[cfg_attr(CONFIG_UNWIND_USER, no_mangle)]
#[cfg_attr(not(CONFIG_UNWIND_USER), export_name = "ustack_deferred_cancel")]
unsafe extern "C" fn unwind_deferred_cancel(work: *mut unwind_work) {
    if let Some(work) = NonNull::new(work) {
        // SAFETY: By the caller's guarantee.
        unsafe { registry::cancel(work) }
    }
}

/// The body of `unwind_deferred_request`, which `sys/exports.c` wraps.
///
/// # Safety
///
/// `work` is valid, `task` is the current task, and preemption is off.
#[no_mangle]
unsafe extern "C" fn ustack_rust_request(
    work: NonNull<unwind_work>,
    cookie: &mut u64,
    task: *mut task_struct,
) -> c_int {
    if !task_work::IS_EXPORTED {
        *cookie = 0;
        return task_work::unsupported().to_errno();
    }
    // SAFETY: By the caller's guarantees.
    unsafe {
        match request::repeated(&Current::from_raw(task), &ThisCpu::new(), Number::of(work)) {
            Some(same) => {
                *cookie = same;
                1
            }
            None => new_request(work, cookie, task),
        }
    }
}

/// # Safety
///
/// As for [`ustack_rust_request`].
#[inline(never)]
unsafe fn new_request(work: NonNull<unwind_work>, out: &mut u64, task: *mut task_struct) -> c_int {
    // SAFETY: By the caller's guarantees.
    let (task, cpu, number) =
        unsafe { (Current::from_raw(task), ThisCpu::new(), Number::of(work)) };
    let (cookie, result) = match request::request(&task, &cpu, number) {
        Ok(ticket) => (ticket.cookie, ticket.repeat.into()),
        Err(refusal) => (0, refusal.report().to_errno()),
    };

    *out = cookie;
    result
}

/// # Safety
///
/// `trace` can be written.
#[cfg_attr(CONFIG_UNWIND_USER, no_mangle)]
#[cfg_attr(not(CONFIG_UNWIND_USER), export_name = "ustack_user_faultable")]
unsafe extern "C" fn unwind_user_faultable(trace: *mut unwind_stacktrace) -> c_int {
    from_result(|| {
        // SAFETY: The task is dropped at the end of the statement.
        let addresses = faultable::walk(&unsafe { Current::get() })?;
        let result = unwind_stacktrace {
            nr: addresses.len() as u32,
            entries: addresses.as_ptr().cast(),
        };

        // SAFETY: By the caller's guarantee.
        unsafe { trace.write(result) };
        Ok(0)
    })
}

#[no_mangle]
extern "C" fn ustack_trace_of(trace: *const unwind_stacktrace) -> *const c_void {
    trace.cast()
}

#[no_mangle]
extern "C" fn ustack_trace_end(trace: &Trace<'_>) -> c::ustack_end {
    trace.end as c::ustack_end
}

/// # Safety
///
/// `size` bytes at `frame` can be written.
#[no_mangle]
unsafe extern "C" fn ustack_trace_frame(
    trace: &Trace<'_>,
    index: c_uint,
    frame: *mut c::ustack_frame,
    size: usize,
) -> c_int {
    // SAFETY: By the caller's guarantee.
    match unsafe { ustack_trace_frames(trace, index, frame.cast(), size, 1) } {
        0 => ENOENT.to_errno(),
        result => result.min(0),
    }
}

/// # Safety
///
/// `frames` has room for `max_frames` of `frame_size` bytes.
#[no_mangle]
unsafe extern "C" fn ustack_trace_frames(
    trace: &Trace<'_>,
    first: c_uint,
    frames: *mut u8,
    frame_size: usize,
    max_frames: c_uint,
) -> c_int {
    let indexes = first as usize..first.saturating_add(max_frames) as usize;

    from_result(|| {
        let size = FrameSize::new(frame_size)?;

        // SAFETY: By the caller's guarantee.
        Ok(unsafe { write_range(trace, indexes, frames, size) } as c_int)
    })
}

/// # Safety
///
/// `words` has room for `max_frames` addresses. It need not be aligned.
#[no_mangle]
unsafe extern "C" fn ustack_trace_stack_pointers(
    trace: &Trace<'_>,
    first: c_uint,
    words: *mut u64,
    max_frames: c_uint,
) -> c_int {
    let Some(pointers) = trace.stack_pointers(first as usize) else {
        return (kernel::bindings::ENODATA as c_int).wrapping_neg();
    };
    let write = |(index, &pointer): (usize, &u64)| {
        // SAFETY: By the caller's guarantee.
        unsafe { words.add(index).write_unaligned(pointer) }
    };

    (pointers.iter().take(max_frames as usize).enumerate())
        .map(write)
        .count() as c_int
}

/// # Safety
///
/// Each pointer is null or valid, and `frames` has room for `max_frames` of `frame_size` bytes.
#[no_mangle]
unsafe extern "C" fn ustack_walk_task(
    task: Option<&Task>,
    opts: *const c::ustack_opts,
    frames: *mut u8,
    frame_size: usize,
    max_frames: c_uint,
    end: Option<&mut c::ustack_end>,
) -> c_int {
    // SAFETY: By the caller's guarantees.
    unsafe {
        match frame_size == FrameSize::ADDRESS {
            true => walk_task::<true>(task, opts, frames, frame_size, max_frames, end),
            false => walk_task::<false>(task, opts, frames, frame_size, max_frames, end),
        }
    }
}

/// `FAST` is for the addresses of the current task. Only that instance has a walk inlined, so that
/// its large frame is never on the stack beneath another walk's.
///
/// # Safety
///
/// As for [`ustack_walk_task`].
#[inline(never)]
unsafe fn walk_task<const FAST: bool>(
    task: Option<&Task>,
    opts: *const c::ustack_opts,
    frames: *mut u8,
    frame_size: usize,
    max_frames: c_uint,
    end: Option<&mut c::ustack_end>,
) -> c_int {
    let frame_size = if FAST { FrameSize::ADDRESS } else { frame_size };
    // SAFETY: `current` is dropped before this function returns.
    let current = unsafe { Current::get() };

    if FAST && task.is_none_or(|it| it.as_ptr() != current.as_ptr()) {
        // SAFETY: By the caller's guarantees.
        return unsafe { walk_task::<false>(task, opts, frames, frame_size, max_frames, end) };
    }
    from_result(|| {
        // SAFETY: By the caller's guarantee.
        let (mut options, timeout_ms) = unsafe { read_options(opts)? };
        // SAFETY: By the caller's guarantee.
        let buffer = unsafe { Buffer::new(frames, frame_size, max_frames, &mut options)? };

        let stack = match task.ok_or(EINVAL)? {
            task if !FAST && task.as_ptr() != current.as_ptr() => {
                remote::walk(task, remote::mm_of(task)?, None, options, timeout_ms)?
            }
            _ if !current.has_user_stack() => return Err(EINVAL),
            _ if FAST => current::walk_now_inlined(&current, &options),
            _ => current::walk_now(&current, None, &options),
        };
        if !FAST {
            return Ok(frames::write_shared(&stack, &options, buffer, end));
        }
        let count = write_frames(&stack, &options, buffer, end);

        stack.release();
        Ok(count)
    })
}
