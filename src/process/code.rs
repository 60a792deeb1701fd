// SPDX-License-Identifier: GPL-2.0

//! What lies behind an executable mapping, opened for one walk.
//!
//! Tables are read from the file and never from the process, which can rewrite its own copy.

use core::ptr::NonNull;

use kernel::bindings;
use kernel::error::to_result;
use kernel::fs::File;
use kernel::mm::MmWithUser;
use kernel::prelude::*;
use kernel::sync::{aref::ARef, Arc};

use crate::glue::{c, Array};
use crate::process::cache::{self, Identity, Index, Object};
use crate::process::pages::{FilePages, UserPages};
use crate::process::patience::Allowance;
use crate::walk::machine::Address;
use crate::walk::tables::{FileOffset, IndexEntry, Source, Tables};
use crate::walk::trace::End;

/// What kind of code a mapping holds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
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
    pub(super) fn of(area: &c::ustack_area) -> Self {
        match area.code {
            c::USTACK_CODE_FILE | c::USTACK_CODE_VDSO => Self::File,
            c::USTACK_CODE_UPROBE_SLOTS => Self::UprobeSlots,
            c::USTACK_CODE_UPROBE_TRAMPOLINE => Self::UprobeTrampoline,
            _ => Self::Generated,
        }
    }
}

enum Contents {
    None,
    File(ARef<File>),
    Image(&'static [u8]),
}

/// An executable mapping as it is now.
pub(super) struct Code {
    pub(super) start: Address,
    pub(super) end: Address,
    /// The file offset of `start`.
    pub(super) offset: u64,
    pub(super) kind: Kind,
    /// The inode of the file in `contents`, and its number; or null and zero.
    pub(super) inode: *mut bindings::inode,
    pub(super) ino: u64,
    pub(super) identity: Identity,
    contents: Contents,
    object: Option<Arc<Object>>,
}

impl Code {
    /// Finds the executable mapping that holds `address`.
    pub(super) fn at(
        mm: &MmWithUser,
        address: Address,
        allowance: &mut Allowance<'_>,
    ) -> Result<Option<Self>, End> {
        let mut area = c::ustack_area::default();

        allowance.spend(8)?;
        match allowance.obtain(|effort, _| {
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
            ino: area.ino,
            identity,
            contents,
            object: None,
        }))
    }

    pub(super) fn contains(&self, address: Address) -> bool {
        (self.start..self.end).contains(&address)
    }

    pub(super) fn offset_of(&self, address: Address) -> FileOffset {
        FileOffset(
            self.offset
                .wrapping_add(address.0.wrapping_sub(self.start.0)),
        )
    }

    /// Whether all that was read came from the state of the file that `identity` names.
    pub(super) fn is_unchanged(&self) -> bool {
        // SAFETY: The file keeps its inode.
        self.inode.is_null() || unsafe { c::ustack_glue_stamp(self.inode) } == self.identity.stamp
    }
}

/// The mapping that a walk reads from, if any, and the pages that it holds of its file.
pub(super) struct Open<'a> {
    code: Option<Code>,
    pages: &'a mut FilePages,
}

impl<'a> Open<'a> {
    /// `pages` holds none.
    #[inline(always)]
    pub(super) fn new(pages: &'a mut FilePages) -> Self {
        Self { code: None, pages }
    }

    /// Turns to the executable mapping that holds `address`.
    pub(super) fn at<'b, 'c>(
        &'b mut self,
        mm: &MmWithUser,
        address: Address,
        allowance: &'b mut Allowance<'c>,
    ) -> Result<Option<Bytes<'b, 'c>>, End> {
        if !self.code.as_ref().is_some_and(|it| it.contains(address)) {
            self.pages.clear();
            self.code = Code::at(mm, address, allowance)?;
        }
        Ok(self.code.as_mut().map(|code| Bytes {
            code,
            pages: self.pages,
            allowance,
            failure: None,
        }))
    }
}

impl Drop for Open<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.code.is_some() {
            self.pages.clear();
        }
    }
}

/// A mapping's file, for the readers of tables.
pub(super) struct Bytes<'a, 'b> {
    pub(super) code: &'a mut Code,
    pages: &'a mut FilePages,
    allowance: &'a mut Allowance<'b>,
    /// Why a read of bytes that the file has failed. What was made of that must not be cached.
    pub(super) failure: Option<End>,
}

impl Bytes<'_, '_> {
    /// What the file's headers say: from the cache, or parsed now.
    pub(super) fn object(&mut self) -> Result<Arc<Object>, End> {
        let known = self.code.object.take();
        let object = match known.or_else(|| cache::find(&self.code.identity)) {
            Some(object) => object,
            None => self.parse()?,
        };

        Ok(self.code.object.insert(object).clone())
    }

    #[cold]
    #[inline(never)]
    fn parse(&mut self) -> Result<Arc<Object>, End> {
        let tables = Tables::parse(self)?;
        let index = match tables.needs_index() {
            true => {
                let swapped = self.allowance.begin_indexing()?;
                let index = self.index(&tables);
                if swapped {
                    self.allowance.swap_budgets();
                }
                index?
            }
            false => Ok(Array::new()),
        };
        if self.failure.take().is_some() || !self.code.is_unchanged() {
            self.code.identity.stamp = 0;
        }

        let (identity, gfp) = (&self.code.identity, self.allowance.gfp());
        let object = Arc::new(Object::new(identity, tables, index), gfp);
        let object = object.map_err(|_| End::NoMemory)?;
        Ok(cache::share(identity, object, gfp))
    }

    /// Fails if another try could do better. A fault of the file's own is kept as its index.
    fn index(&mut self, tables: &Tables) -> Result<Index, End> {
        let gfp = self.allowance.gfp();
        let len = match tables.index_len(self) {
            Ok(len) => len,
            Err(end) => return self.failure.map_or(Ok(Err(end)), Err),
        };
        // Sorting takes twice the room of the result.
        if Object::bytes_with(len / 2) > cache::room() {
            return Err(End::Budget);
        }

        let mut room = Array::from_elem(IndexEntry::default(), len, gfp);
        let room = room.as_mut().map_err(|_| End::NoMemory)?;
        let used = tables.build_index(self, room)?;

        let mut index = Array::with_capacity(used, gfp).map_err(|_| End::NoMemory)?;
        let used = room.get(..used).ok_or(End::BadTable)?;
        (index.extend_from_slice(used, gfp)).map_err(|_| End::NoMemory)?;
        Ok(Ok(index))
    }
}

impl Source for Bytes<'_, '_> {
    fn size(&self) -> u64 {
        self.code.identity.size
    }

    #[inline(never)]
    fn read(&mut self, offset: FileOffset, buffer: &mut [u8]) -> Result<(), End> {
        let end = offset.0.checked_add(buffer.len() as u64);
        let end = (end.filter(|&end| end <= self.size())).ok_or(End::Unreadable)?;

        let result = match (self.allowance.spend(1), &self.code.contents) {
            (Err(end), _) => Err(end),
            (_, Contents::File(file)) => self.pages.read(file, offset.0, buffer, self.allowance),
            (_, Contents::Image(image)) => (image.get(offset.0 as usize..end as usize))
                .map(|bytes| buffer.copy_from_slice(bytes))
                .ok_or(End::Unreadable),
            (_, Contents::None) => Err(End::Unreadable),
        };
        result.inspect_err(|&end| self.failure = Some(end))
    }
}

/// The bytes of a mapping that has no file, counted from its start.
pub(super) struct Generated<'a, 'b> {
    pub(super) start: Address,
    pub(super) len: u64,
    pub(super) memory: UserPages<'a>,
    pub(super) allowance: &'a mut Allowance<'b>,
}

impl Source for Generated<'_, '_> {
    fn size(&self) -> u64 {
        self.len
    }

    fn read(&mut self, offset: FileOffset, buffer: &mut [u8]) -> Result<(), End> {
        let address = Address(self.start.0.wrapping_add(offset.0));

        self.allowance.spend(1)?;
        self.memory.read(address, buffer, self.allowance)
    }
}
