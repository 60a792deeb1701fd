// SPDX-License-Identifier: GPL-2.0

//! Address spaces: their state, their executable mappings and their pages.

use core::mem::MaybeUninit;
use core::ops::Range;
use core::{ptr, slice};

use kernel::bindings;
use kernel::mm::virt::{flags, VmaRef};
use kernel::mm::{Mm, MmWithUser, MmWithUserAsync};
use kernel::page::PAGE_SHIFT;
use kernel::prelude::*;
use kernel::sync::aref::ARef;

use crate::sys::c;
use crate::sys::file::{has_page_cache, InodeAddress, MappedFile};
use crate::sys::filesystem::inode_of;
use crate::sys::identity::{self, Words};
use crate::sys::page::{Effort, Page};
use crate::sys::sync::RcuGuard;
use crate::sys::vma::{self, Locked};
use crate::walk::machine::Address;

pub(crate) use crate::sys::vma::user_page;

/// The size of a file's identity.
pub(crate) const IDENTITY_WORDS: usize = size_of::<Words>() / size_of::<u64>();

/// An address space at one moment. See `struct ustack_space`.
pub(crate) type MmState = c::ustack_space;

/// Describes `mm`. The guard keeps the inodes that it maps at this moment.
pub(crate) fn observe(mm: &MmWithUser, _rcu: &RcuGuard) -> MmState {
    let mut now = MaybeUninit::uninit();

    // SAFETY: `mm` is alive, and the function sets every field.
    unsafe {
        c::ustack_glue_space(mm.as_raw(), now.as_mut_ptr());
        now.assume_init()
    }
}

/// The stack pointer that the program in `mm` started with.
pub(crate) fn initial_sp(mm: &MmWithUser) -> Address {
    // SAFETY: `mm` is alive, and the field is written whole.
    let sp = unsafe { (&raw const (*mm.as_raw()).__bindgen_anon_1.start_stack).read_volatile() };

    Address(sp as u64)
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

/// The kind of a mapping that has no page cache, and if it is the vDSO, the kernel's own copy.
fn classify(vma: &VmaRef) -> (Kind, Option<&'static [u8]>) {
    let name = vma::file(vma).is_none().then(|| vma::name(vma)).flatten();

    match name.map(|name| name.to_bytes()) {
        Some(b"[vdso]") => {
            let mut size = 0;
            // SAFETY: The mapping is a vDSO. The glue returns null, or an image of `size` bytes that
            // is read-only after boot.
            let image = unsafe {
                let start = c::ustack_glue_vdso(vma.as_ptr(), &mut size);

                (!start.is_null()).then(|| slice::from_raw_parts(start, size))
            };
            (Kind::File, Some(image.unwrap_or_default()))
        }
        Some(b"[uprobes]") => (Kind::UprobeSlots, None),
        Some(b"[uprobes-trampoline]") => (Kind::UprobeTrampoline, None),
        _ => (Kind::Generated, None),
    }
}

impl Placement {
    pub(crate) fn contains(&self, address: u64) -> bool {
        address.wrapping_sub(self.start) < self.len
    }

    /// A number for the file that `chmod`, `rename` and `unlink` do not change.
    ///
    /// The inode's address is part of it, so that no process can give a file another's number.
    pub(crate) fn file_number(&self) -> u64 {
        self.digest ^ self.inode.number()
    }

    /// Where `address` lies in the file.
    pub(crate) fn offset_of(&self, address: u64) -> u64 {
        self.offset.wrapping_add(address.wrapping_sub(self.start))
    }

    /// Shows `look` a locked mapping and its file's identity, if the mapping is executable.
    ///
    /// `look` must not sleep. The identity is good for finding a binary, but not for caching one.
    #[inline(always)]
    pub(crate) fn of<T>(vma: &VmaRef, look: impl FnOnce(&Self, Words) -> T) -> Option<T> {
        if vma.flags() & flags::EXEC == 0 {
            return None;
        }
        let file = vma::file(vma).filter(|file| has_page_cache(file));
        let (kind, words) = match file {
            Some(file) => (Kind::File, identity::of_file(file)),
            None => {
                let (kind, image) = classify(vma);

                (kind, image.map_or([0; IDENTITY_WORDS], identity::of_image))
            }
        };
        let placement = Self {
            start: vma.start() as u64,
            len: vma.end().wrapping_sub(vma.start()) as u64,
            // SAFETY: The field stays while the mapping is borrowed.
            offset: (unsafe { (*vma.as_ptr()).vm_pgoff } as u64) << PAGE_SHIFT,
            inode: InodeAddress(file.map_or(ptr::null_mut(), inode_of)),
            digest: identity::digest(&words),
            kind,
        };

        Some(look(&placement, words))
    }

    /// As [`Placement::of`], for the mapping that holds `address`. Fails if `mmap_lock` is busy.
    pub(crate) fn peek<T>(
        mm: &MmWithUser,
        address: u64,
        look: impl FnOnce(&Self, Words) -> T,
    ) -> Option<T> {
        Self::of(&*Locked::at(mm, address, Effort::Resident).ok()?, look)
    }

    /// As [`Placement::peek`], for any context. Returns none if there is no such mapping, and fails
    /// while it is being changed.
    pub(crate) fn peek_lockless<T>(
        mm: &MmWithUser,
        address: u64,
        look: impl FnOnce(&Self, Words) -> T,
    ) -> Result<Option<T>> {
        match vma::with_copy(mm, address, |vma| Self::of(vma, look)) {
            Err(error) if error == EFAULT => Ok(None),
            result => result,
        }
    }
}

/// Whether `address` is in an executable mapping. It is a hint, found without a lock.
pub(crate) fn may_be_code(mm: &MmWithUser, address: u64) -> bool {
    // SAFETY: `mm` has a user.
    unsafe { c::ustack_glue_may_be_code(mm.as_raw(), address as usize) }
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
    let task = current!();
    let Some(mm) = task.mm() else {
        return Hold::None;
    };
    // SAFETY: The address space is alive, and both words are written whole.
    let (count, owner) = unsafe {
        let lock = &raw const (*mm.as_raw()).__bindgen_anon_1.mmap_lock;
        let (count, owner) = (&raw const (*lock).count, &raw const (*lock).owner);

        (count.read_volatile().counter, owner.read_volatile().counter)
    };

    match count & i64::from(bindings::RWSEM_WRITER_LOCKED) {
        0 if count != 0 => Hold::MaybeRead,
        // The low bits of the owner are flags.
        1.. if owner as usize & !7 == task.as_ptr() as usize => Hold::Write,
        _ => Hold::None,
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
    /// The file's identity. Rules may be cached under it, unless its stamp is zero.
    pub(crate) identity: Words,
}

impl CodeArea {
    /// Finds the executable mapping that holds `address`, or fails with `EFAULT`.
    ///
    /// Fails with `EAGAIN` where more effort or time could help. If `mmap_lock` is busy and the
    /// caller `may_hold_lock` itself, the mapping is looked up without the lock.
    pub(crate) fn at(
        mm: &MmWithUser,
        address: u64,
        effort: Effort,
        may_hold_lock: bool,
    ) -> Result<Self> {
        match Locked::at(mm, address, effort) {
            Err(error) if error == EAGAIN && may_hold_lock => Self::at_lockless(mm, address),
            vma => Self::of(&*vma?),
        }
    }

    #[inline(never)]
    fn at_lockless(mm: &MmWithUser, address: u64) -> Result<Self> {
        vma::with_copy(mm, address, Self::of)?
    }

    fn of(vma: &VmaRef) -> Result<Self> {
        let (placement, mut identity) =
            Placement::of(vma, |&it, words| (it, words)).ok_or(EFAULT)?;
        let contents = match vma::file(vma).filter(|_| placement.kind == Kind::File) {
            Some(file) => {
                let [stamp, ..] = &mut identity;

                if identity::is_too_recent(file, *stamp) {
                    *stamp = 0;
                }
                Contents::File(MappedFile(file.into()))
            }
            None => classify(vma).1.map_or(Contents::None, Contents::Image),
        };

        Ok(Self {
            placement,
            contents,
            identity,
        })
    }
}

/// The current task's page at `address`, if it is mapped in. Takes no lock.
pub(crate) fn mapped_page(address: u64) -> Option<Page> {
    // SAFETY: The function takes any address, and gives a page with a reference.
    unsafe { Page::from_glue(c::ustack_glue_mapped_page(address as usize)) }.ok()
}
