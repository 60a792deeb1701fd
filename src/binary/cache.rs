// SPDX-License-Identifier: GPL-2.0

//! What is known of files, shared by all processes that map them.
//!
//! The cache holds no reference to a file. It knows one by an [`Identity`] that any change moves,
//! and a file that could change unnoticed is not cached at all. Files and rules each get half of
//! the limit.

use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use kernel::alloc::Flags;
use kernel::page::PAGE_SIZE;
use kernel::prelude::*;
use kernel::rbtree::{RBTree, RBTreeNode};
use kernel::sync::{global_lock, Arc};

use crate::binary::quota::Charge;
use crate::binary::rules::{self, KeyBase, Rules};
use crate::sys::{self, c, Array};
use crate::walk::tables::{IndexEntry, Tables};
use crate::walk::trace::End;

/// Tells one state of one file from all others. See `struct ustack_identity`.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Identity {
    ino: u64,
    pub(crate) stamp: u64,
    pub(crate) size: u64,
    rest: [u64; 7],
}

impl From<c::ustack_identity> for Identity {
    fn from(raw: c::ustack_identity) -> Self {
        let uuid = u128::from_ne_bytes(raw.uuid);

        Self {
            ino: raw.ino,
            stamp: raw.stamp,
            size: raw.size,
            rest: [
                raw.mtime,
                (u64::from(raw.generation) << 32) | u64::from(raw.dev),
                raw.bdi,
                raw.diskseq,
                raw.handle,
                uuid as u64,
                (uuid >> 64) as u64,
            ],
        }
    }
}

impl Identity {
    /// That of an image in the kernel's memory, which never changes. No file's stamp is even.
    pub(crate) fn of_image(image: &'static [u8]) -> Self {
        Self {
            ino: image.as_ptr() as u64,
            stamp: 2,
            size: image.len() as u64,
            ..Self::default()
        }
    }

    /// Whether the next change to the file is sure to give it another identity.
    pub(crate) fn is_settled(&self) -> bool {
        self.stamp != 0
    }
}

/// The entries of an index, or room to sort them in.
#[derive(Default)]
pub(crate) struct Entries {
    pub(crate) array: Array<IndexEntry>,
    _charge: Option<Charge>,
}

impl Entries {
    pub(crate) fn new(len: usize, gfp: Flags) -> Result<Self, End> {
        Ok(Self {
            _charge: Some(Charge::new(len.saturating_mul(size_of::<IndexEntry>()))?),
            array: Array::from_elem(IndexEntry::default(), len, gfp).map_err(|_| End::NoMemory)?,
        })
    }
}

/// The order of a file's functions, if the file does not give it; or why there can be none.
pub(crate) type Index = Result<Entries, End>;

/// What a file's headers say.
pub(crate) struct Object {
    pub(crate) tables: Tables,
    index: Index,
    /// Where its rules are cached, if they are.
    pub(crate) keys: Option<KeyBase>,
    /// Whether it was asked for since eviction last came by.
    used: AtomicBool,
    /// Whether a lookup in it has failed, so that [`super::failures`] is worth a search.
    pub(crate) has_failed: AtomicBool,
}

impl Object {
    pub(crate) fn new(identity: &Identity, tables: Tables, index: Index) -> Self {
        let keys = || KeyBase::reserve(identity.size);

        Self {
            tables,
            index,
            keys: identity.is_settled().then(keys).flatten(),
            used: AtomicBool::new(true),
            has_failed: AtomicBool::new(false),
        }
    }

    pub(crate) fn index(&self) -> Result<&[IndexEntry], End> {
        Ok(&self.index.as_ref().map_err(|&end| end)?.array)
    }

    /// The memory that an object with an index of `len` takes, as the allocator rounds it.
    pub(crate) fn bytes_with(len: usize) -> usize {
        const FIXED: usize = (size_of::<Object>() + 8).next_power_of_two()
            + (size_of::<Identity>() + 32).next_power_of_two();

        FIXED.saturating_add(len.saturating_mul(size_of::<IndexEntry>()))
    }

    fn bytes(&self) -> usize {
        Self::bytes_with(self.index.as_ref().map_or(0, |it| it.array.capacity()))
    }
}

struct Objects {
    tree: Option<RBTree<Identity, Arc<Object>>>,
    count: usize,
    bytes: usize,
    /// Where eviction goes on from.
    hand: Option<Identity>,
}

global_lock! {
    // SAFETY: `Cache::new` initialises it, before any walk.
    unsafe(uninit) static OBJECTS: SpinLock<Objects> = Objects {
        tree: None,
        count: 0,
        bytes: 0,
        hand: None,
    };
}

impl Objects {
    /// Drops one object, passing over those in recent use while there are others nearby.
    fn evict(&mut self) -> Option<()> {
        const LOOK_AT: usize = 32;
        let tree = self.tree.as_mut()?;
        let after = self.hand.filter(|h| tree.cursor_lower_bound(h).is_some());
        let mut cursor = match after {
            Some(hand) => tree.cursor_lower_bound_mut(&hand),
            None => tree.cursor_front_mut(),
        }?;

        for _ in 0..LOOK_AT {
            if cursor.peek_next().is_none() || !cursor.current().1.used.swap(false, Relaxed) {
                break;
            }
            cursor = cursor.move_next()?;
        }

        let (identity, object) = cursor.current();
        self.hand = Some(*identity);
        self.count = self.count.saturating_sub(1);
        self.bytes = self.bytes.saturating_sub(object.bytes());
        cursor.remove_current();
        Some(())
    }

    fn trim(&mut self, room: usize) {
        while self.bytes > room && self.evict().is_some() {}
    }
}

/// The most bytes that objects may take.
pub(crate) fn room() -> usize {
    sys::cache_limit() / 2
}

pub(crate) fn find(identity: &Identity) -> Option<Arc<Object>> {
    let objects = OBJECTS.lock();
    let object = objects.tree.as_ref()?.get(identity)?;

    object.used.store(true, Relaxed);
    Some(object.clone())
}

/// Adds an object if it may be shared, and returns the one to use: another walk may have been first.
pub(crate) fn share(identity: &Identity, object: Arc<Object>, gfp: Flags) -> Arc<Object> {
    if !identity.is_settled() {
        return object;
    }
    let Ok(node) = RBTreeNode::new(*identity, object.clone(), gfp) else {
        return object;
    };

    let mut objects = OBJECTS.lock();
    if let Some(first) = objects.tree.as_ref().and_then(|tree| tree.get(identity)) {
        return first.clone();
    }
    objects.trim(room().saturating_sub(object.bytes()));
    objects.tree.get_or_insert_with(RBTree::new).insert(node);
    objects.count = objects.count.saturating_add(1);
    objects.bytes = objects.bytes.saturating_add(object.bytes());
    object
}

/// How many files the cache knows, and its size in bytes.
pub(crate) fn size() -> (usize, usize) {
    let objects = OBJECTS.lock();

    (
        objects.count,
        objects.bytes.saturating_add(rules::bytes().0),
    )
}

/// How many things reclaim could free: files, and pages of rules.
pub(crate) fn reclaimable() -> usize {
    let files = OBJECTS.lock().count;

    files.saturating_add(rules::bytes().1 / PAGE_SIZE)
}

/// Frees about `count` things, and tells how many. The rules go last, all at once.
pub(crate) fn reclaim(count: usize) -> usize {
    let freed = (0..count).map_while(|_| OBJECTS.lock().evict()).count();

    if freed < count && rules::bytes().1 != 0 {
        rules::shrink();
    }
    freed
}

/// Brings the cache to the size that its use and its limit call for. Sleeps.
pub(crate) fn upkeep() {
    while OBJECTS.lock().bytes > room() && OBJECTS.lock().evict().is_some() {}
    rules::upkeep();
}

/// The cache. Walks are possible while it exists.
pub(crate) struct Cache {
    _rules: Rules,
}

impl Cache {
    /// # Safety
    ///
    /// Is called once.
    pub(crate) unsafe fn new() -> Result<Self> {
        // SAFETY: By the caller's guarantee.
        unsafe {
            OBJECTS.init();
            super::failures::init();
        }
        Ok(Self {
            _rules: Rules::new()?,
        })
    }
}

impl Drop for Cache {
    fn drop(&mut self) {
        let tree = OBJECTS.lock().tree.take();

        drop(tree);
    }
}
