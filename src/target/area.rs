// SPDX-License-Identifier: GPL-2.0

//! What lies behind an executable mapping, opened for one walk.

use core::ptr::NonNull;

use kernel::bindings;
use kernel::error::to_result;
use kernel::fs::File;
use kernel::mm::MmWithUser;
use kernel::sync::{aref::ARef, Arc};

use crate::binary::cache::{Identity, Object};
use crate::sys::c;
use crate::target::budget::Budget;
use crate::walk::machine::Address;
use crate::walk::source::FileOffset;
use crate::walk::trace::End;

/// What kind of code a mapping holds.
#[derive(Clone, Copy, PartialEq, Eq)]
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

impl Kind {
    pub(crate) fn of(area: &c::ustack_area) -> Self {
        match area.code {
            c::USTACK_CODE_FILE | c::USTACK_CODE_VDSO => Self::File,
            c::USTACK_CODE_UPROBE_SLOTS => Self::UprobeSlots,
            c::USTACK_CODE_UPROBE_TRAMPOLINE => Self::UprobeTrampoline,
            _ => Self::Generated,
        }
    }
}

/// Where a mapping's bytes can be read.
pub(crate) enum Contents {
    None,
    File(ARef<File>),
    Image(&'static [u8]),
}

/// An executable mapping as it is now.
pub(crate) struct Code {
    pub(crate) start: Address,
    pub(crate) end: Address,
    /// The file offset of `start`.
    pub(crate) offset: u64,
    pub(crate) kind: Kind,
    /// The inode of the file in `contents`, and a digest of its identity; or null and zero.
    pub(crate) inode: *mut bindings::inode,
    pub(crate) digest: u64,
    pub(crate) identity: Identity,
    pub(crate) contents: Contents,
    /// What the file's headers say, once that was asked for.
    pub(crate) object: Option<Arc<Object>>,
}

impl Code {
    /// Finds the executable mapping that holds `address`.
    pub(crate) fn at(
        mm: &MmWithUser,
        address: Address,
        budget: &mut Budget<'_>,
    ) -> Result<Option<Self>, End> {
        let mut area = c::ustack_area::default();

        budget.spend(8)?;
        match budget.obtain(|effort, _| {
            // SAFETY: `mm` has a user, and `obtain` allows no more than the context does.
            to_result(unsafe {
                c::ustack_glue_code_area(mm.as_raw(), address.0 as usize, effort, &mut area)
            })
        }) {
            Err(End::Unreadable) => return Ok(None),
            other => other?,
        }

        let (identity, contents) = if let Some(file) = NonNull::new(area.file) {
            let mut identity = c::ustack_identity::default();
            // SAFETY: The glue gave a new reference to the file. Its position is never used.
            let file = unsafe {
                c::ustack_glue_identity(file.as_ptr(), &mut identity);
                ARef::from_raw(file.cast())
            };
            (identity.into(), Contents::File(file))
        } else if !area.image.is_null() {
            // SAFETY: The glue gave the kernel's vDSO, which is read-only after boot.
            let image = unsafe { core::slice::from_raw_parts(area.image, area.image_size) };
            (Identity::of_image(image), Contents::Image(image))
        } else {
            (Identity::default(), Contents::None)
        };

        Ok(Some(Self {
            start: Address(area.start as u64),
            end: Address(area.end as u64),
            offset: area.offset,
            kind: Kind::of(&area),
            inode: area.inode,
            digest: area.digest,
            identity,
            contents,
            object: None,
        }))
    }

    pub(crate) fn contains(&self, address: Address) -> bool {
        (self.start..self.end).contains(&address)
    }

    pub(crate) fn offset_of(&self, address: Address) -> FileOffset {
        FileOffset(
            self.offset
                .wrapping_add(address.0.wrapping_sub(self.start.0)),
        )
    }

    /// Whether all that was read came from the state of the file that `identity` names.
    pub(crate) fn is_unchanged(&self) -> bool {
        // SAFETY: The file keeps its inode.
        self.inode.is_null() || unsafe { c::ustack_glue_stamp(self.inode) } == self.identity.stamp
    }
}
