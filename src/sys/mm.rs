// SPDX-License-Identifier: GPL-2.0

//! Address spaces: their state, their executable mappings and their pages.

use core::mem::MaybeUninit;
use core::ops::Range;
use core::ptr::NonNull;
use core::slice;

use kernel::error::to_result;
use kernel::mm::{virt::VmaRef, Mm, MmWithUser, MmWithUserAsync};
use kernel::prelude::*;
use kernel::sync::aref::ARef;

use crate::sys::c;
use crate::sys::cpu::ThisCpu;
use crate::sys::file::{InodeAddress, MappedFile};
use crate::sys::page::{Effort, Page};
use crate::sys::sync::RcuGuard;

/// An address space at one moment. See `struct ustack_space`.
pub(crate) type MmState = c::ustack_space;

/// Describes `mm`. The guard keeps the inodes that it maps at this moment.
#[inline(always)]
pub(crate) fn observe(mm: &MmWithUser, _rcu: &RcuGuard) -> MmState {
    let mut now = MaybeUninit::uninit();

    // SAFETY: `mm` is alive, and the function sets every field.
    unsafe {
        c::ustack_glue_space(mm.as_raw(), now.as_mut_ptr());
        now.assume_init()
    }
}

/// What kind of code a mapping holds.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u64)] // It leaves no padding to be copied byte by byte.
pub(crate) enum Kind {
    /// A file's, or the vDSO's.
    File,
    /// Anything that has no file to read tables from.
    Generated,
    /// The kernel's page for uretprobes and for running probed instructions.
    UprobeSlots,
    /// The kernel's page that optimised uprobes call.
    UprobeTrampoline,
}

/// Which part of which file an executable mapping shows, and where.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Placement {
    pub(crate) start: u64,
    pub(crate) len: u64,
    /// The file offset of `start`.
    pub(crate) offset: u64,
    /// The file's inode. It is alive for as long as the mapping is.
    pub(crate) inode: InodeAddress,
    /// Tells the file from a later one whose inode has the same address.
    pub(crate) digest: u64,
    pub(crate) kind: Kind,
}

impl Placement {
    #[inline(always)]
    fn new(area: &c::ustack_area) -> Self {
        Self {
            start: area.start as u64,
            len: area.end.wrapping_sub(area.start) as u64,
            offset: area.offset,
            inode: InodeAddress(area.inode),
            digest: area.digest,
            kind: match area.code {
                c::USTACK_CODE_FILE | c::USTACK_CODE_VDSO => Kind::File,
                c::USTACK_CODE_UPROBE_SLOTS => Kind::UprobeSlots,
                c::USTACK_CODE_UPROBE_TRAMPOLINE => Kind::UprobeTrampoline,
                _ => Kind::Generated,
            },
        }
    }

    #[inline(always)]
    pub(crate) fn contains(&self, address: u64) -> bool {
        address.wrapping_sub(self.start) < self.len
    }

    /// A number for the file that `chmod`, `rename` and `unlink` do not change.
    ///
    /// The inode's address is part of it, so that no process can give a file another's number.
    #[inline(always)]
    pub(crate) fn file_number(&self) -> u64 {
        self.digest ^ self.inode.number()
    }

    /// Where `address` lies in the file.
    #[inline(always)]
    pub(crate) fn offset_of(&self, address: u64) -> u64 {
        self.offset.wrapping_add(address.wrapping_sub(self.start))
    }

    /// Shows `look` the executable mapping that holds `address`, and its file's identity.
    ///
    /// It neither waits nor takes a reference, and fails if `mmap_lock` is busy. The identity is
    /// good for finding a binary, but not for caching one.
    #[inline(always)]
    pub(crate) fn peek<T>(
        mm: &MmWithUser,
        address: u64,
        look: impl FnOnce(&Self, [u64; IDENTITY_WORDS]) -> T,
    ) -> Option<T> {
        let mut area = MaybeUninit::uninit();

        // SAFETY: `mm` has a user. On success every field is set.
        let area = unsafe {
            c::ustack_glue_peek_area(mm.as_raw(), address as usize, area.as_mut_ptr())
                .then(|| area.assume_init_ref())?
        };
        Some(look(&Self::new(area), identity_of(area)))
    }

    /// As [`Placement::peek`], for any context. Gives none if there is no such mapping, and fails
    /// while it is being changed.
    #[inline(always)]
    pub(crate) fn peek_lockless<T>(
        mm: &MmWithUser,
        address: u64,
        look: impl FnOnce(&Self, [u64; IDENTITY_WORDS]) -> T,
    ) -> Result<Option<T>> {
        let mut area = MaybeUninit::uninit();
        // SAFETY: `mm` has a user, and preemption is off.
        let status = ThisCpu::with(|_| unsafe {
            c::ustack_glue_lockless_area(mm.as_raw(), address as usize, area.as_mut_ptr())
        });

        found(status).map(|is_found| {
            // SAFETY: On success every field is set.
            let area = is_found.then(|| unsafe { area.assume_init_ref() })?;

            Some(look(&Self::new(area), identity_of(area)))
        })
    }

    /// As [`Placement::peek`], for a mapping that is locked.
    #[inline(always)]
    pub(crate) fn of<T>(
        vma: &VmaRef,
        look: impl FnOnce(&Self, [u64; IDENTITY_WORDS]) -> T,
    ) -> Option<T> {
        let mut area = MaybeUninit::uninit();

        // SAFETY: The lock keeps the mapping. On success every field is set.
        let area = unsafe {
            c::ustack_glue_describe(vma.as_ptr(), area.as_mut_ptr(), true)
                .then(|| area.assume_init_ref())?
        };
        Some(look(&Self::new(area), identity_of(area)))
    }
}

/// Whether a search has found anything, which it says by not failing with `EFAULT`.
#[inline(always)]
fn found(status: c_int) -> Result<bool> {
    match status == EFAULT.to_errno() {
        true => Ok(false),
        false => to_result(status).map(|()| true),
    }
}

/// Runs `job`, and charges the pages that it reads in to the cgroup of `mm`.
pub(crate) fn charging<T>(mm: &Mm, job: impl FnOnce() -> T) -> T {
    // SAFETY: `mm` is alive, and the two calls pair up.
    unsafe {
        let before = c::ustack_glue_charge_to(mm.as_raw());
        let result = job();

        c::ustack_glue_stop_charging(before);
        result
    }
}

/// Holds the mappings of `mm`, unless its process has exited. If it exits meanwhile, another task
/// tears them down.
pub(crate) fn hold(mm: &Mm) -> Option<ARef<MmWithUserAsync>> {
    mm.mmget_not_zero().map(MmWithUser::into_mmput_async)
}

/// The next mapping above `from` that may hold a file's code. It is a hint, found without a lock.
pub(crate) fn next_code(mm: &MmWithUser, from: u64) -> Option<Range<u64>> {
    // SAFETY: `mm` has a user.
    let found = unsafe { c::ustack_glue_next_code(mm.as_raw(), from as usize) };

    (found.end != 0).then_some(found.start as u64..found.end as u64)
}

/// How the current task holds its own `mmap_lock`.
pub(crate) enum Hold {
    None,
    /// The lock has readers, and does not record who they are.
    MaybeRead,
    Write,
}

/// How the current task holds its own `mmap_lock`.
pub(crate) fn own_lock() -> Hold {
    // SAFETY: The function has no requirements.
    match unsafe { c::ustack_glue_own_mmap_lock() } {
        c::USTACK_HOLD_NONE => Hold::None,
        c::USTACK_HOLD_WRITE => Hold::Write,
        _ => Hold::MaybeRead,
    }
}

/// Where a mapping's bytes can be read.
pub(crate) enum Contents {
    None,
    File(MappedFile),
    /// The kernel's own copy of the vDSO.
    Image(&'static [u8]),
}

/// An executable mapping as it is now, with a reference to its file.
pub(crate) struct CodeArea {
    pub(crate) placement: Placement,
    pub(crate) contents: Contents,
    /// The file's identity, as the words of a `struct ustack_identity`: first its stamp and size.
    pub(crate) identity: [u64; IDENTITY_WORDS],
}

/// The size of a file's identity.
pub(crate) const IDENTITY_WORDS: usize = size_of::<c::ustack_identity>() / size_of::<u64>();

#[inline(always)]
fn identity_of(area: &c::ustack_area) -> [u64; IDENTITY_WORDS] {
    // SAFETY: The structure is integers with no padding.
    unsafe {
        core::ptr::from_ref(&area.identity)
            .cast::<[u64; IDENTITY_WORDS]>()
            .read()
    }
}

impl CodeArea {
    /// Finds the executable mapping that holds `address`, or fails with `EFAULT`.
    ///
    /// Fails with `EAGAIN` where more effort or time could help. If `mmap_lock` is busy and the
    /// caller `may_hold_lock` itself, the mapping is looked up without the lock.
    #[inline(always)]
    pub(crate) fn at(
        mm: &MmWithUser,
        address: u64,
        effort: Effort,
        may_hold_lock: bool,
    ) -> Result<Self> {
        let mut area = MaybeUninit::<c::ustack_area>::uninit();
        let (mm, address, to) = (mm.as_raw(), address as usize, area.as_mut_ptr());

        // SAFETY: `mm` has a user.
        let mut status = unsafe { c::ustack_glue_code_area(mm, address, effort as u32, to) };
        if status == EAGAIN.to_errno() && may_hold_lock {
            status = ThisCpu::with(|_| {
                // SAFETY: `mm` has a user, and preemption is off.
                unsafe { c::ustack_glue_lockless_code_area(mm, address, to) }
            });
        }
        to_result(status)?;
        // SAFETY: On success every field is set.
        let area = unsafe { area.assume_init_ref() };
        let contents = match NonNull::new(area.file) {
            // SAFETY: The glue gave a new reference to the file. Its position is never used.
            Some(file) => Contents::File(MappedFile(unsafe { ARef::from_raw(file.cast()) })),
            None if area.image.is_null() => Contents::None,
            // SAFETY: The glue gave the kernel's vDSO and its size. It is read-only after boot.
            None => Contents::Image(unsafe {
                slice::from_raw_parts(area.image, area.identity.size as usize)
            }),
        };

        Ok(Self {
            placement: Placement::new(area),
            contents,
            identity: identity_of(area),
        })
    }
}

/// The page of `mm` at `address`. This grows no stack, and touches no device.
///
/// Fails with `EAGAIN` where more effort or time could help.
pub(crate) fn user_page(mm: &MmWithUser, address: u64, effort: Effort) -> Result<Page> {
    // SAFETY: `mm` has a user, and the glue gives a page with a reference.
    unsafe {
        Page::from_glue(c::ustack_glue_user_page(
            mm.as_raw(),
            address as usize,
            effort as u32,
        ))
    }
}

/// The current task's page at `address`, if it is mapped in. Takes no lock.
#[inline]
pub(crate) fn mapped_page(address: u64) -> Option<Page> {
    // SAFETY: The function takes any address, and gives a page with a reference.
    unsafe { Page::from_glue(c::ustack_glue_mapped_page(address as usize)) }.ok()
}
