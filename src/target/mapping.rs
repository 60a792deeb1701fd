// SPDX-License-Identifier: GPL-2.0

//! What is remembered of one executable mapping.

use kernel::mm::{MmWithUser, MmapReadGuard};

use crate::binary::cache::{Cache, Handle};
use crate::binary::frameless::FRAMELESS;
use crate::binary::identity::Identity;
use crate::binary::object::Binary;
use crate::sys::mm::{Kind, Placement, IDENTITY_WORDS};
use crate::sys::sync::rcu_read_lock;
use crate::walk::machine::Address;
use crate::walk::tables::BuildId;

/// What no file's stamp ever is, since each is odd or zero.
const NO_STAMP: u64 = 2;
/// The same, for a file that could change unnoticed.
const NEVER_CACHED: u64 = 4;
/// The offsets in a file that have keys.
const OFFSETS: u64 = (1 << 31) - 1;

/// One executable mapping.
#[derive(Clone, Copy)]
pub(crate) struct Mapping {
    pub(crate) placement: Placement,
    /// The stamp that its file had. With [`NO_STAMP`], the mapping lasts one walk.
    pub(super) stamp: u64,
    /// Where its rules are, if they are cached.
    pub(super) binary: Option<Handle>,
    /// Added to an address, it gives [`Mapping::key`]. Zero if there is none.
    to_key: u64,
    pub(crate) build_id: BuildId,
}

impl Mapping {
    /// A mapping that has no file, or whose file could not be read. It still gives frames offsets.
    #[inline(always)]
    pub(super) fn bare(placement: Placement) -> Self {
        Self {
            placement,
            stamp: NO_STAMP,
            binary: None,
            to_key: 0,
            build_id: BuildId::default(),
        }
    }

    /// A mapping of the file that `binary` was made of, when that had `stamp`.
    #[inline(always)]
    pub(super) fn of_file(placement: Placement, stamp: u64, binary: &Binary) -> Self {
        let (handle, serial) = (Handle::of(binary), binary.serial().get());
        let end = placement.offset.saturating_add(placement.len);
        // The low half chooses the key's place, so it too differs between files.
        let first_key = (serial << u32::BITS) | (serial.wrapping_mul(0x9e37_79b9) & OFFSETS);

        Self {
            placement,
            stamp: if handle.is_some() { stamp } else { NO_STAMP },
            binary: handle,
            to_key: match handle.is_some() && (serial | end) <= OFFSETS {
                true => first_key.wrapping_add(placement.offset_of(0)),
                false => 0,
            },
            build_id: binary.tables.build_id,
        }
    }

    /// A mapping whose file, if it has one, has this identity, and may be in the `cache`.
    #[inline(always)]
    pub(super) fn look_up(
        cache: &Cache,
        placement: &Placement,
        words: [u64; IDENTITY_WORDS],
    ) -> Self {
        let (digest, rcu) = (placement.digest, rcu_read_lock());
        let (identity, bare) = (Identity { words, digest }, Self::bare(*placement));

        match (placement.kind == Kind::File).then(|| cache.find(&identity, &rcu)) {
            Some(Some(binary)) => Self::of_file(*placement, identity.stamp(), binary),
            Some(None) if !identity.is_settled() => Self {
                stamp: NEVER_CACHED,
                ..bare
            },
            _ => bare,
        }
    }

    /// A number for the place that `address` has in this state of the file, and for no other.
    pub(super) fn key(&self, address: Address) -> Option<u64> {
        (self.to_key != 0).then(|| self.to_key.wrapping_add(address.0))
    }

    /// Whether `now` is this mapping of generated code, which may have grown.
    pub(super) fn has_become(&self, now: &Placement) -> bool {
        let Placement {
            start, len, kind, ..
        } = self.placement;

        (kind, now.kind) == (Kind::Generated, Kind::Generated)
            && now.contains(start)
            && now.contains(start.wrapping_add(len).wrapping_sub(1))
    }

    /// Whether compiling its file's rules can help a later walk.
    pub(super) fn can_be_cached(&self) -> bool {
        self.stamp != NEVER_CACHED
    }

    /// Whether a walk that has no rule for its code may follow the frame pointer.
    pub(super) fn may_keep_frame_pointers(&self) -> bool {
        match self.placement.kind {
            Kind::File => !FRAMELESS.contains(self.placement.file_number()),
            Kind::Generated => true,
            Kind::UprobeSlots | Kind::UprobeTrampoline => false,
        }
    }

    /// Whether `now` is the same part of the same state of the same file, at the same place.
    fn is(&self, now: &Placement, [stamp, ..]: [u64; IDENTITY_WORDS]) -> bool {
        (*now == self.placement && (now.inode.is_none() || stamp == self.stamp))
            || self.has_become(now)
    }

    /// Whether it is still there.
    pub(super) fn is_still_in(&self, mappings: &MmapReadGuard<'_>) -> bool {
        let vma = mappings.vma_lookup(self.placement.start as usize);

        vma.and_then(|vma| Placement::of(vma, |now, identity| self.is(now, identity))) == Some(true)
    }

    /// Whether it is still there, for an atomic walk.
    pub(super) fn is_still_in_lockless(&self, mm: &MmWithUser) -> bool {
        let is_same = |now: &Placement, identity| self.is(now, identity);

        Placement::peek_lockless(mm, self.placement.start, is_same) == Ok(Some(true))
    }
}
