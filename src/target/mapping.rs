// SPDX-License-Identifier: GPL-2.0

//! What is remembered of one executable mapping.

use kernel::mm::{MmWithUser, MmapReadGuard};

use crate::binary::cache::Handle;
use crate::binary::frameless::FRAMELESS;
use crate::binary::identity::Identity;
use crate::binary::object::Binary;
use crate::sys::mm::{Kind, Placement, IDENTITY_WORDS};
use crate::walk::tables::BuildId;

/// What no file's stamp ever is, since each is odd or zero.
const NO_STAMP: u64 = 2;
/// The same, for a file that could change unnoticed.
const NEVER_CACHED: u64 = 4;

/// One executable mapping.
#[derive(Clone, Copy)]
pub(crate) struct Mapping {
    pub(crate) placement: Placement,
    /// The stamp that its file had. With [`NO_STAMP`], the mapping lasts one walk.
    pub(super) stamp: u64,
    /// Where its rules are, if they are cached.
    pub(super) binary: Option<Handle>,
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
            build_id: BuildId::default(),
        }
    }

    /// A mapping of the file that `binary` was made of, when that had `stamp`.
    #[inline(always)]
    pub(super) fn of_file(placement: Placement, stamp: u64, binary: &Binary) -> Self {
        let handle = Handle::of(binary);

        Self {
            placement,
            stamp: if handle.is_some() { stamp } else { NO_STAMP },
            binary: handle,
            build_id: binary.tables.build_id,
        }
    }

    /// A mapping of a file that is not in the cache, and that has `identity`.
    pub(super) fn uncached(placement: Placement, identity: &Identity) -> Self {
        Self {
            stamp: if identity.is_settled() {
                NO_STAMP
            } else {
                NEVER_CACHED
            },
            ..Self::bare(placement)
        }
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
    #[inline(always)]
    fn is(&self, now: &Placement, [stamp, ..]: [u64; IDENTITY_WORDS]) -> bool {
        *now == self.placement && (now.inode.is_none() || stamp == self.stamp)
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
