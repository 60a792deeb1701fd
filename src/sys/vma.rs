// SPDX-License-Identifier: GPL-2.0

//! One mapping of a process: finds it with or without `mmap_lock`, and gets its pages.

use core::mem::MaybeUninit;
use core::ops::Deref;
use core::ptr::NonNull;

use kernel::bindings;
use kernel::error::{from_err_ptr, to_result};
use kernel::fs::File;
use kernel::mm::virt::{flags, VmaRef};
use kernel::mm::MmWithUser;
use kernel::prelude::*;

use crate::sys::cpu::ThisCpu;
use crate::sys::file::is_shmem;
use crate::sys::filesystem::Filesystem;
use crate::sys::page::{Effort, Page};
use crate::sys::{c, task};

/// One fault starts a read and the next maps the page. Reclaim may undo a few.
const MAX_FAULTS: usize = 8;

/// The mapping's file.
pub(super) fn file(vma: &VmaRef) -> Option<&File> {
    // SAFETY: The field stays while the mapping is borrowed, and keeps the file. Its position is
    // never used.
    unsafe { NonNull::new((*vma.as_ptr()).vm_file).map(|it| File::from_raw_file(it.as_ptr())) }
}

/// The name of one of the kernel's own mappings, which has no file. No process can choose it.
#[inline(never)]
pub(super) fn name(vma: &VmaRef) -> Option<&CStr> {
    // SAFETY: The mapping keeps its operations. Theirs returns null or a static string.
    unsafe {
        let get_name = (*vma.as_ptr()).vm_ops.as_ref()?.name?;
        let name = get_name(vma.as_ptr());

        (!name.is_null()).then(|| CStr::from_char_ptr(name))
    }
}

/// Runs `job`, which must not sleep, on a copy of the executable mapping at `address`. This takes no
/// lock, and is for any context. Fails with `EFAULT` if there is none, or `EAGAIN` while it changes.
#[inline(always)]
pub(super) fn with_copy<T>(
    mm: &MmWithUser,
    address: u64,
    job: impl FnOnce(&VmaRef) -> T,
) -> Result<T> {
    let mut room = MaybeUninit::uninit();
    let copy = room.as_mut_ptr();

    // SAFETY: `mm` has a user, and preemption is off. On success the copy is consistent, nothing
    // changes it, and its file is pinned until the last call.
    ThisCpu::with(|_| unsafe {
        to_result(c::ustack_glue_lockless_area(
            mm.as_raw(),
            address as usize,
            copy,
        ))?;
        let result = job(VmaRef::from_raw(copy));

        c::ustack_glue_unpin((*copy).vm_file);
        Ok(result)
    })
}

/// A mapping.
///
/// # Invariants
///
/// This holds the `mmap_lock` of the mapping's address space for reading.
pub(super) struct Locked<'a>(&'a VmaRef);

impl<'a> Locked<'a> {
    /// Fails with `EFAULT` if nothing is mapped at `address`, or `EAGAIN` if the lock is busy.
    #[inline(always)]
    pub(super) fn at(mm: &'a MmWithUser, address: u64, effort: Effort) -> Result<Self> {
        // SAFETY: `mm` has a user. On success the glue returns a mapping, and holds the lock.
        unsafe {
            let vma =
                c::ustack_glue_lock_area(mm.as_raw(), address as usize, effort == Effort::Lock);

            Ok(Self(VmaRef::from_raw(from_err_ptr(vma)?)))
        }
    }

    /// The effort that a fault in this mapping takes, or none if there must be no fault.
    fn fault_effort(&self) -> Option<Effort> {
        // SAFETY: The mapping is locked.
        if unsafe { c::ustack_glue_has_fault_server(self.as_ptr()) } {
            return None;
        }
        match file(self) {
            Some(file) if is_shmem(file) => Some(Effort::Swap),
            Some(file) if !Filesystem::of(file).allows_faults() => None,
            // SAFETY: The mapping is locked. Only anonymous ones have no operations.
            _ if unsafe { (*self.as_ptr()).vm_ops }.is_null() => Some(Effort::Swap),
            _ => Some(Effort::Wait),
        }
    }
}

impl Deref for Locked<'_> {
    type Target = VmaRef;

    fn deref(&self) -> &VmaRef {
        self.0
    }
}

impl Drop for Locked<'_> {
    fn drop(&mut self) {
        // SAFETY: By the invariant.
        unsafe { bindings::mmap_read_unlock(self.mm().as_raw()) }
    }
}

/// The page of `mm` at `address`. Unlike a plain access, this grows no stack and touches no device.
///
/// Fails with `EAGAIN` where more effort or time could help.
pub(crate) fn user_page(mm: &MmWithUser, address: u64, effort: Effort) -> Result<Page> {
    let may_sleep = effort != Effort::Resident;

    // GUP could fault by itself, but would retry after dropping the lock, in whatever mapping.
    for faults in 0..=MAX_FAULTS {
        let vma = Locked::at(mm, address, effort)?;
        let (raw, address, needed) = (vma.as_ptr(), address as usize, vma.fault_effort());

        if vma.flags() & (flags::READ | flags::IO | flags::PFNMAP) != flags::READ {
            break;
        }
        // Without sleeping, this takes only a page that NUMA balancing has made inaccessible. A
        // userfaultfd server marks the pages that it guards in the same way.
        if may_sleep || needed == Some(Effort::Swap) {
            // SAFETY: The mapping is locked, and the glue returns null or a page with a reference.
            let page =
                unsafe { Page::from_glue(c::ustack_glue_present_page(raw, address, may_sleep)) };
            if page.is_ok() {
                return page;
            }
        }
        if !may_sleep || Some(effort) < needed || task::killed() {
            return Err(EAGAIN);
        }
        // A page that no fault makes available is one that GUP withholds.
        if needed.is_none() || faults == MAX_FAULTS {
            break;
        }
        core::mem::forget(vma);
        // SAFETY: The glue takes over the lock, and drops it.
        to_result(unsafe { c::ustack_glue_fault(raw, address, faults != 0) })?;
    }
    Err(EFAULT)
}
