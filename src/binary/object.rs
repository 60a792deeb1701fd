// SPDX-License-Identifier: GPL-2.0

//! All that is known of one state of one file.

use core::num::NonZeroU64;
use core::ops::Range;

use crate::binary::identity::Identity;
use crate::binary::quota::{Charge, Quota};
use crate::binary::table::Table;
use crate::sys::alloc::{self, Arc, Array};
use crate::sys::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::sys::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};
use crate::sys::sync::{rcu_read_lock, RcuCell};
use crate::walk::tables::{IndexEntry, Tables};
use crate::walk::trace::End;

/// The entries of an index, or room to sort them in.
#[derive(Default)]
pub(super) struct Entries {
    pub(super) array: Array<IndexEntry>,
    _charge: Option<Charge>,
}

impl Entries {
    pub(super) fn new(
        quota: &Arc<Quota>,
        user: Option<u32>,
        len: usize,
        may_sleep: bool,
    ) -> Result<Self, End> {
        let charge = Charge::new(quota, user, len.saturating_mul(size_of::<IndexEntry>()))?;
        let array = Array::from_elem(IndexEntry::default(), len, alloc::gfp(may_sleep));

        Ok(Self {
            _charge: Some(charge),
            array: array.map_err(|_| End::NoMemory)?,
        })
    }
}

/// The order of a file's functions, if the file does not give it; or why there can be none.
pub(super) type Index = Result<Entries, End>;

/// How much a whole table is wanted. Compiling one may evict unused binaries of a lower priority.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Priority(u32);

impl Priority {
    /// The worker knows of no process that maps the file.
    pub const UNWATCHED: Self = Self(0);
    /// A process maps the file.
    pub const MAPPED: Self = Self(1);
    /// A walk of such a process has just missed a rule, so its stack may pass through the file.
    pub const NEEDED: Self = Self(2);
    /// That rule was in this file.
    pub const MISSED: Self = Self(3);
}

/// One state of one file. What lookups read comes first.
#[repr(C)]
pub struct Binary {
    /// A number that no other binary ever has.
    pub(super) serial: NonZeroU64,
    /// What has been compiled so far. There is none unless the binary is in the cache.
    pub(super) table: RcuCell<Table>,
    pub(super) identity: Identity,
    /// What the file's headers say.
    pub tables: Tables,
    pub(super) index: Index,
    /// Its place in the cache, or [`Binary::NOT_CACHED`]. Written under the cache's lock.
    pub(super) slot: AtomicUsize,
    /// The bytes that the cache counts for its table. Written under the cache's lock.
    pub(super) table_bytes: AtomicUsize,
    /// The cache's clock when it was last known to be in use.
    pub(super) last_used: AtomicU64,
    /// Its [`Priority`].
    priority: AtomicU32,
    /// The offset below which no more is to be compiled ahead of walks.
    pub(super) compiled_to: AtomicU64,
    /// Whether compiling has failed at some cost, so that the failures are worth a search.
    pub(super) has_failed: AtomicBool,
    /// Whether its table shows that most of its code keeps no frame pointer.
    pub(super) omits_frame_pointers: AtomicBool,
    /// Whether the worker will notice if its file changes or its table is evicted.
    is_watched: AtomicBool,
    is_being_written: AtomicBool,
}

/// The right to add to a binary's table, and to replace it.
pub(super) struct WriteGuard<'a>(&'a AtomicBool);

impl Drop for WriteGuard<'_> {
    fn drop(&mut self) {
        self.0.store(false, Release);
    }
}

impl Binary {
    pub(super) const NOT_CACHED: usize = usize::MAX;

    pub(super) fn new(identity: &Identity, tables: &Tables, index: Index) -> Self {
        static SERIALS: AtomicU64 = AtomicU64::new(0);

        Self {
            serial: NonZeroU64::MIN.saturating_add(SERIALS.fetch_add(1, Relaxed)),
            table: RcuCell::new(),
            identity: *identity,
            tables: *tables,
            index,
            slot: AtomicUsize::new(Self::NOT_CACHED),
            table_bytes: AtomicUsize::new(0),
            last_used: AtomicU64::new(0),
            priority: AtomicU32::new(Priority::UNWATCHED.0),
            compiled_to: AtomicU64::new(0),
            has_failed: AtomicBool::new(false),
            omits_frame_pointers: AtomicBool::new(false),
            is_watched: AtomicBool::new(false),
            is_being_written: AtomicBool::new(false),
        }
    }

    /// A number that no other binary ever has.
    pub fn serial(&self) -> NonZeroU64 {
        self.serial
    }

    /// How much its whole table is wanted.
    pub fn priority(&self) -> Priority {
        Priority(self.priority.load(Relaxed))
    }

    /// Records how the worker watches the file. It writes only what has changed.
    pub fn set_watch(&self, priority: Priority, is_watched: bool) {
        if (self.priority(), self.is_watched.load(Relaxed)) != (priority, is_watched) {
            self.priority.store(priority.0, Relaxed);
            self.is_watched.store(is_watched, Relaxed);
        }
    }

    /// Whether its table is whole, and the worker will notice if that changes.
    pub fn is_kept_ready(&self) -> bool {
        self.is_watched.load(Relaxed) && self.uncompiled().is_none()
    }

    /// The file's index, which is empty if it needs none.
    pub fn index(&self) -> Result<&[IndexEntry], End> {
        Ok(&self.index.as_ref().map_err(|&end| end)?.array)
    }

    /// The offsets that its table is for: those of its code, or of all of a file that is not ELF.
    pub fn code(&self) -> Range<u64> {
        let segments = self.tables.code().map(|code| code.start.0..code.end.0);

        (segments.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)))
            .unwrap_or(0..self.identity.size())
    }

    /// How many bytes of its table are in use.
    pub fn used_bytes(&self) -> usize {
        self.table
            .get(&rcu_read_lock())
            .map_or(0, Table::used_bytes)
    }

    /// Fails if another walk has the right. Nobody waits for it, since that walk may sleep.
    pub(super) fn try_write(&self) -> Option<WriteGuard<'_>> {
        let is_free = !self.is_being_written.swap(true, Acquire);

        is_free.then(|| WriteGuard(&self.is_being_written))
    }

    /// The memory of a binary with an index of `len` and no table, as the allocator rounds it.
    pub(super) fn bytes_with(len: usize) -> usize {
        /// With its reference count, and the boxes that the cache and it keep under RCU.
        const FIXED: usize = (size_of::<Binary>() + 8).next_power_of_two() + 32 + 96;

        FIXED.saturating_add(len.saturating_mul(size_of::<IndexEntry>()))
    }

    /// Its memory, but for its table.
    pub(super) fn own_bytes(&self) -> usize {
        Self::bytes_with(self.index.as_ref().map_or(0, |it| it.array.capacity()))
    }
}
