// SPDX-License-Identifier: GPL-2.0

//! What is remembered of one executable mapping.

use kernel::bindings;
use kernel::mm::MmapReadGuard;

use crate::binary::rules::{Key, KeyBase};
use crate::sys::c;
use crate::target::area::{Code, Kind};
use crate::walk::machine::Address;

/// What no file's stamp ever is, since each is odd or zero.
const NO_STAMP: u64 = 2;

/// A file's GNU build ID.
#[derive(Clone, Copy, Default)]
pub(crate) struct BuildId {
    pub(crate) len: u8,
    pub(crate) bytes: [u8; c::USTACK_BUILD_ID_MAX as usize],
}

impl BuildId {
    fn new(id: &[u8]) -> Self {
        let mut new = Self::default();

        for (to, from) in new.bytes.iter_mut().zip(id) {
            (*to, new.len) = (*from, new.len.wrapping_add(1));
        }
        new
    }
}

/// What a lookup of a rule needs of a mapping.
#[derive(Clone, Copy)]
pub(crate) struct Range {
    start: u64,
    len: u64,
    /// What turns an address into the key of its rule.
    to_key: u64,
}

impl Range {
    pub(crate) const NONE: Self = Self {
        start: 0,
        len: 0,
        to_key: Key::NEVER.0,
    };

    #[inline(always)]
    pub(crate) fn contains(&self, address: Address) -> bool {
        address.0.wrapping_sub(self.start) < self.len
    }

    /// The key of a frame whose instruction the range contains.
    #[inline(always)]
    pub(crate) fn key(&self, ip: Address) -> Key {
        Key(ip.0.wrapping_add(self.to_key))
    }
}

/// One executable mapping.
#[derive(Clone, Copy)]
pub(crate) struct Mapping {
    pub(crate) range: Range,
    /// The file offset of the first byte.
    offset: u64,
    /// The file's inode, or null. It is alive for as long as the mapping is.
    inode: *mut bindings::inode,
    /// Tells the file from a later one whose inode has the same address.
    digest: u64,
    stamp: u64,
    pub(crate) kind: Kind,
    pub(crate) build_id: BuildId,
}

// SAFETY: `inode` is only read, under RCU, which any thread can do.
unsafe impl Send for Mapping {}

impl Mapping {
    /// A mapping whose rules are not cached.
    pub(crate) fn new(code: &Code) -> Self {
        Self {
            range: Range {
                start: code.start.0,
                len: code.end.0.wrapping_sub(code.start.0),
                ..Range::NONE
            },
            offset: code.offset,
            inode: code.inode,
            digest: code.digest,
            stamp: match code.identity.is_settled() {
                true => code.identity.stamp,
                false => NO_STAMP,
            },
            kind: code.kind,
            build_id: BuildId::default(),
        }
    }

    /// A mapping whose file could not be read. It gives frames their offsets, and lasts one walk.
    pub(crate) fn unread(code: &Code) -> Self {
        Self {
            stamp: NO_STAMP,
            ..Self::new(code)
        }
    }

    /// Adds what the file's headers say.
    pub(crate) fn of_file(code: &Code, keys: Option<KeyBase>, build_id: &[u8]) -> Self {
        let mut mapping = Self::new(code);
        let range = &mut mapping.range;
        let size = code.identity.size.min(KeyBase::SPAN);

        // Further past the file's end the keys would be another file's.
        let fits = code.offset.saturating_add(range.len) <= size.wrapping_add(KeyBase::SLACK);
        if let Some(keys) = keys.filter(|_| fits) {
            range.to_key = keys.at(code.offset).0.wrapping_sub(range.start);
        }
        mapping.build_id = BuildId::new(build_id);
        mapping
    }

    pub(crate) fn has_keys(&self) -> bool {
        self.range.to_key != Range::NONE.to_key
    }

    pub(crate) fn start(&self) -> Address {
        Address(self.range.start)
    }

    pub(crate) fn len(&self) -> u64 {
        self.range.len
    }

    pub(crate) fn offset_of(&self, address: Address) -> u64 {
        (self.offset).wrapping_add(address.0.wrapping_sub(self.range.start))
    }

    /// Whether the file, if there is one, is as it was.
    ///
    /// # Safety
    ///
    /// The inode is alive.
    #[inline(always)]
    pub(crate) unsafe fn is_unwritten(&self) -> bool {
        // SAFETY: By the caller's guarantee.
        let stamp = || unsafe { c::ustack_glue_stamp(self.inode) };

        self.inode.is_null() || self.stamp == stamp()
    }

    /// Whether the same part of the same state of the same file is still at this place.
    pub(crate) fn is_still_in(&self, mappings: &MmapReadGuard<'_>) -> bool {
        let Some(vma) = mappings.vma_lookup(self.range.start as usize) else {
            return false;
        };
        let mut area = c::ustack_area::default();
        // SAFETY: The lock keeps the mapping.
        let executable = unsafe { c::ustack_glue_describe(vma.as_ptr(), &mut area) };
        let len = area.end.wrapping_sub(area.start);

        executable
            && (area.start as u64, len as u64) == (self.range.start, self.range.len)
            && (area.offset, Kind::of(&area)) == (self.offset, self.kind)
            && (area.inode, area.digest) == (self.inode, self.digest)
            // SAFETY: The inode is null or the mapping's, which the lock keeps.
            && unsafe { self.is_unwritten() }
    }
}
