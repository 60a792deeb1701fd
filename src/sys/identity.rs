// SPDX-License-Identifier: GPL-2.0

//! The words that tell one state of one file from all others, without a reference to the file.
//!
//! Inode numbers alone do not: images start from the same numbers and times, btrfs numbers each
//! subvolume by itself, and a server says what it likes. See [`Filesystem::naming`].

use core::mem::MaybeUninit;
use core::ptr::NonNull;

use kernel::bindings;
use kernel::fs::File;

use crate::sys::c;
use crate::sys::filesystem::{inode_of, Filesystem, Naming};

/// A file's identity.
///
/// The first word is its [`stamp`], or zero if another file might have the same identity. The second
/// is its size, and the rest are only compared.
pub(super) type Words = [u64; 10];

const NANOS: u64 = bindings::NSEC_PER_SEC as u64;

/// The file's change time, as an odd number, or zero while someone can write to the file.
///
/// # Safety
///
/// The inode has not been freed.
pub(super) unsafe fn stamp(inode: *mut bindings::inode) -> u64 {
    // SAFETY: By the caller's guarantee. An inode keeps its page cache. Each field is written whole.
    unsafe {
        let seconds = (&raw const (*inode).i_ctime_sec).read_volatile() as u64;
        // The top bit is `I_CTIME_QUERIED`.
        let nanos = (&raw const (*inode).i_ctime_nsec).read_volatile() & (u32::MAX >> 1);
        let is_writable = (&raw const (*inode).i_writecount.counter).read_volatile() > 0
            || (&raw const (*(*inode).i_mapping).i_mmap_writable.counter).read_volatile() > 0;

        match is_writable {
            true => 0,
            false => (seconds.wrapping_mul(NANOS).wrapping_add(nanos.into()) << 1) | 1,
        }
    }
}

/// One step of a hash. Two inputs that differ in one word never give the same result.
fn mix(hash: u64, word: u64) -> u64 {
    ((hash ^ word).wrapping_mul(0x61c8_8646_80b5_83eb)).rotate_left(32)
}

/// A hash of all words but the stamp.
pub(super) fn digest([_, rest @ ..]: &Words) -> u64 {
    rest.iter().copied().fold(0, mix)
}

/// A hash of the handle of a file with [`Naming::Handle`].
#[inline(always)]
fn hash_handle(file: &File) -> Option<u64> {
    let mut buffer = MaybeUninit::<[u64; c::USTACK_HANDLE_WORDS as usize]>::uninit();

    // SAFETY: The file is alive. The glue fills as many words of the buffer as it returns.
    let handle = unsafe {
        let len = c::ustack_glue_file_handle(file.as_ptr(), buffer.as_mut_ptr().cast());

        core::slice::from_raw_parts(buffer.as_ptr().cast::<u64>(), len.try_into().ok()?)
    };
    Some(handle.iter().copied().fold(0, mix))
}

/// The identity of `file`, in any context. To cache anything under it, check [`is_too_recent`].
#[inline(always)]
pub(super) fn of_file(file: &File) -> Words {
    let own = inode_of(file);
    let (inode, handle) = match Filesystem::of(file).naming() {
        Naming::Inode => (own, Some(0)),
        Naming::Handle => (own, hash_handle(file)),
        // SAFETY: The file is alive, and is on erofs.
        Naming::OpenedInode => match unsafe { c::ustack_glue_opened_inode(file.as_ptr()) } {
            opened if opened.is_null() => (own, None),
            opened => (opened, Some(0)),
        },
        Naming::Unknown => (own, None),
    };

    // SAFETY: The file keeps both inodes, and they keep their superblocks with all that those point
    // to. The fields that change are written whole.
    unsafe {
        let stamp = handle.map_or(0, |_| stamp(own));
        let sb = (*inode).i_sb;
        let seconds = (&raw const (*inode).i_mtime_sec).read_volatile() as u64;
        let nanos = (&raw const (*inode).i_mtime_nsec).read_volatile();
        let (disk, uuid) = ((*sb).s_bdev, u128::from_ne_bytes((*sb).s_uuid.b));

        [
            stamp,
            (&raw const (*inode).i_size).read_volatile() as u64,
            #[allow(clippy::unnecessary_cast)] // Older kernels have an `unsigned long`.
            ((*inode).i_ino as u64),
            seconds.wrapping_mul(NANOS).wrapping_add(nanos.into()),
            (u64::from((*sb).s_dev) << 32) | u64::from((*inode).i_generation),
            // These tell apart the mounts, and the disks and images, that have had one `s_dev`.
            (*(*sb).s_bdi).id,
            NonNull::new(disk).map_or(0, |it| (*(*it.as_ptr()).bd_disk).diskseq),
            handle.unwrap_or(0),
            uuid as u64,
            (uuid >> 64) as u64,
        ]
    }
}

/// The identity of a vDSO. It never changes, and its stamp is even, unlike that of any file.
pub(super) fn of_image(image: &'static [u8]) -> Words {
    let (size, address) = (image.len() as u64, image.as_ptr() as u64);

    [2, size, address, 0, 0, 0, 0, 0, 0, 0]
}

/// Whether a write to `file` that came now could leave its `stamp` as it is.
///
/// For task context only: reading the clock waits for any update of it.
pub(super) fn is_too_recent(file: &File, stamp: u64) -> bool {
    let mut now = bindings::timespec64::default();
    // SAFETY: `now` is writable. The file keeps its inode, and that its superblock.
    let granularity = unsafe {
        bindings::ktime_get_coarse_real_ts64(&mut now);
        (*(*inode_of(file)).i_sb).s_time_gran
    };
    let now = ((now.tv_sec as u64).wrapping_mul(NANOS)).wrapping_add(now.tv_nsec as u64);
    let age = (now << 1).wrapping_sub(stamp & !1) as i64 / 2;
    let tick = granularity.max(const { 2 * bindings::TICK_NSEC });

    // A fine-grained time can be far ahead of a coarse clock whose tick is late. Until that has
    // caught up, writes are given the same time again.
    (const { -3 * NANOS as i64 }..tick.into()).contains(&age)
}
