// SPDX-License-Identifier: GPL-2.0

//! The C API of atomic walks, and of preparing their tables.

use kernel::bindings::{task_struct, vm_area_struct};
use kernel::error::from_result;
use kernel::mm::virt::VmaRef;
use kernel::prelude::*;

use crate::api::frames::{write_frames, Buffer};
use crate::api::read_options;
use crate::background::inbox;
use crate::background::worker::WORKER;
use crate::stats::Counter;
use crate::sys::cpu::ThisCpu;
use crate::sys::mm::Placement;
use crate::sys::task::Current;
use crate::sys::{c, module};
use crate::unwind::atomic::{self, Refusal, WORKSPACES};

#[no_mangle]
extern "C" fn ustack_atomic_get() -> c_int {
    from_result(|| WORKER.get().get().map(|()| 0))
}

#[no_mangle]
extern "C" fn ustack_atomic_put() {
    WORKER.get().put();
}

/// The body of `ustack_walk_atomic`, which `sys/exports.c` wraps.
///
/// # Safety
///
/// Each pointer is null or valid, and `frames` has room for `max_frames` of `frame_size` bytes.
/// `from` is a `struct ustack_start`, `task` is the current task, and preemption is off.
#[no_mangle]
unsafe extern "C" fn ustack_rust_walk_atomic(
    from: Option<&[u64; 3]>,
    opts: *const c::ustack_opts,
    frames: *mut u8,
    frame_size: usize,
    max_frames: c_uint,
    end: Option<&mut c::ustack_end>,
    task: *mut task_struct,
) -> c_int {
    from_result(|| {
        // SAFETY: By the caller's guarantees.
        let (task, cpu, (mut options, _)) =
            unsafe { (Current::from_raw(task), ThisCpu::new(), read_options(opts)?) };
        // SAFETY: By the caller's guarantee.
        let buffer = unsafe { Buffer::new(frames, frame_size, max_frames, &mut options)? };
        if !task.has_user_stack() {
            return Err(EINVAL);
        }

        let walked = atomic::walk(&task, &cpu, from, &options, |stack| {
            write_frames(stack, &options, buffer, end)
        });
        let (count, miss) = walked.map_err(|refusal| {
            Counter::ATOMIC_REFUSED.add(1);
            if matches!(refusal, Refusal::Unstocked) && WORKSPACES.get().should_ask(&cpu) {
                module::wake_background();
            }
            EAGAIN
        })?;

        if let Some((miss, mm)) = miss.zip(task.mm()) {
            inbox::missed(mm, miss);
        }
        Ok(count)
    })
}

/// Counts an atomic walk for which too little kernel stack was left, and returns its error.
#[no_mangle]
extern "C" fn ustack_rust_refuse_for_stack() -> c_int {
    Counter::ATOMIC_REFUSED.add(1);
    Counter::ATOMIC_REFUSED_STACK.add(1);
    EAGAIN.to_errno()
}

#[no_mangle]
extern "C" fn ustack_prepare_start() {
    WORKER.get().want_early(true);
}

#[no_mangle]
extern "C" fn ustack_prepare_stop() {
    WORKER.get().want_early(false);
}

/// # Safety
///
/// The caller holds the `mmap_lock` of `vma`.
#[no_mangle]
unsafe extern "C" fn ustack_prepare_mapping(vma: *const vm_area_struct) {
    // SAFETY: By the caller's guarantee.
    let vma = unsafe { VmaRef::from_raw(vma) };

    Placement::of(vma, |placement, identity| {
        inbox::mapped(vma.mm(), placement, identity)
    });
}
