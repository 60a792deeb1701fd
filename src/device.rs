// SPDX-License-Identifier: GPL-2.0

//! The ioctl of `/dev/ustack`.
//!
//! Anyone may open the device. The right to see a stack is an open `/proc/PID/mem`, which the
//! kernel gives only to those who may ptrace the process, and which is tied to one address space.

use core::mem::offset_of;

use kernel::ioctl::_IO;
use kernel::page::PAGE_SIZE;
use kernel::prelude::*;
use kernel::transmute::{AsBytes, FromBytes};
use kernel::uaccess::{UserPtr, UserSlice};

use crate::sys::task::{self, Current};
use crate::sys::{c, file};
use crate::unwind::options::Options;
use crate::unwind::trace::{FrameSize, Stack};
use crate::unwind::{current, remote};

/// `USTACK_IOC_WALK`, which bindgen cannot expand.
const WALK: u32 = _IO(0xb9, 0x80);

// SAFETY: All fields are integers, so any bytes are valid.
unsafe impl FromBytes for c::ustack_walk {}
// SAFETY: All fields are integers, and there is no padding.
unsafe impl AsBytes for c::ustack_frame {}

/// Reads a `struct ustack_walk` of any release, and the registers of a `struct ustack_walk_from`.
#[inline(never)]
fn read_argument(at: UserPtr) -> Result<KBox<(c::ustack_walk, Option<[u64; 3]>)>> {
    let size = UserSlice::new(at, size_of::<u32>())
        .reader()
        .read::<u32>()? as usize;
    if size < size_of::<c::ustack_walk>() {
        return Err(EINVAL);
    }
    if size > PAGE_SIZE {
        return Err(E2BIG);
    }

    let mut reader = UserSlice::new(at, size).reader();
    let argument = reader.read()?;
    let from: [u64; 3] = match size >= size_of::<c::ustack_walk_from>() {
        true => reader.read()?,
        false => [0; 3],
    };
    while !reader.is_empty() {
        if reader.read::<u8>()? != 0 {
            return Err(E2BIG);
        }
    }
    let [ip, ..] = from;

    Ok(KBox::new(
        (argument, (ip != 0).then_some(from)),
        GFP_KERNEL,
    )?)
}

fn walk(argument: &c::ustack_walk, from: Option<&[u64; 3]>, options: Options) -> Result<Stack> {
    let mm = file::proc_mem(argument.mem_fd as u32)?;
    let task = task::find(argument.tid).ok_or(ESRCH)?;
    // SAFETY: `current` is dropped before this function returns.
    let current = unsafe { Current::get() };

    if task.as_ptr() != current.as_ptr() {
        remote::walk(&task, mm, from, options, argument.timeout_ms)
    } else if current.raw_mm() == mm.as_raw() {
        Ok(current::walk_now(&current, from, &options))
    } else {
        Err(ESRCH)
    }
}

/// Writes the frames to `frames`, and their number and end to the `struct ustack_walk` at `at`.
#[inline(never)]
fn write_results(
    stack: &Stack,
    options: &Options,
    frames: u64,
    size: FrameSize,
    at: UserPtr,
) -> Result {
    let trace = stack.trace(options);
    let (frames, len) = (UserPtr::from_addr(frames as usize), trace.addresses.len());
    let mut writer = UserSlice::new(frames, len.saturating_mul(size.bytes())).writer();

    for frame in (0..len).map_while(|index| trace.frame(index, size)) {
        let bytes = frame.as_bytes();
        writer.write_slice(bytes.get(..size.bytes()).unwrap_or(bytes))?;
        (bytes.len()..size.bytes()).try_for_each(|_| writer.write(&0u8))?;
    }
    let results = [len as u32, trace.end as u32];
    let at = at.wrapping_byte_add(offset_of!(c::ustack_walk, nr));

    (UserSlice::new(at, size_of_val(&results)).writer()).write(&results)
}

pub(crate) fn ioctl(command: u32, at: UserPtr) -> Result {
    if command != WALK {
        return Err(ENOTTY);
    }
    let (argument, from) = &*read_argument(at)?;
    let options = Options::new(argument.flags, argument.max_stack, argument.stack_skip)?;
    let size = FrameSize::new(argument.frame_size as usize)?;
    if argument.max_stack == 0 {
        return Err(EINVAL);
    }

    let stack = walk(argument, from.as_ref(), options)?;
    write_results(&stack, &options, argument.frames, size, at)
}
