// SPDX-License-Identifier: GPL-2.0

//! What is remembered of one executable mapping.

use kernel::mm::MmapReadGuard;

use crate::binary::cache::Handle;
use crate::binary::object::Binary;
use crate::sys::mm::Placement;
use crate::walk::tables::BuildId;

/// What no file's stamp ever is, since each is odd or zero.
const NO_STAMP: u64 = 2;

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

    /// Whether the same part of the same state of the same file is still at this place.
    pub(super) fn is_still_in(&self, mappings: &MmapReadGuard<'_>) -> bool {
        self.placement.is_still_in(mappings, self.stamp)
    }
}
