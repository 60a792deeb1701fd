// SPDX-License-Identifier: GPL-2.0

//! The table of rules that all walks share.
//!
//! It is one open-addressed hash table. An entry is written once, from `EMPTY` through `BUSY` to
//! its key, and never again, so a lookup takes no lock and writes nothing. A key names one position
//! in one state of one file and is never used again, so nothing is ever invalidated either. When
//! the table fills up, [`upkeep`] puts a larger or an empty one in its place, under RCU.

use core::cell::UnsafeCell;
use core::mem::MaybeUninit;
use core::ptr;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};

use kernel::alloc::flags::__GFP_NOWARN;
use kernel::prelude::*;
use kernel::sync::rcu;

use crate::sys::{self, Array};
use crate::walk::machine::{Position, WordSize};
use crate::walk::rule::Rule;

const ENTRY_BYTES: usize = 32;
const SMALLEST: usize = 4096;
/// How far from its home an entry may lie. Bounds a lookup whatever keys were chosen.
const PROBES: usize = 16;

const EMPTY: u64 = 0;
const BUSY: u64 = u64::MAX;

static TABLE: AtomicPtr<Table> = AtomicPtr::new(ptr::null_mut());
static SHRINK: AtomicBool = AtomicBool::new(false);
static NEXT_BASE: AtomicU64 = AtomicU64::new(1);

/// A file's first key. The key of a position is this plus its offset.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct KeyBase(u64);

/// Names a rule, by all that it depends on beside the file's bytes.
///
/// The top two bits are the [`Position`]. The next is set for 32-bit code, which any process can
/// take any file for.
#[derive(Clone, Copy)]
pub(crate) struct Key(pub(crate) u64);

impl KeyBase {
    /// The most bytes of a file that have keys.
    pub(crate) const SPAN: u64 = 1 << 32;
    /// How far past a file's end there are keys, since mappings are made of whole pages.
    pub(crate) const SLACK: u64 = kernel::page::PAGE_SIZE as u64;
    const END: u64 = Key::FOUR_BYTES;

    /// Sets aside keys for a file of `size` bytes, unless they have run out.
    pub(crate) fn reserve(size: u64) -> Option<Self> {
        let span = size.min(Self::SPAN).wrapping_add(Self::SLACK + 1);
        let next = |base: u64| Some(base.wrapping_add(span)).filter(|&end| end < Self::END);

        NEXT_BASE
            .fetch_update(Relaxed, Relaxed, next)
            .ok()
            .map(Self)
    }

    /// The key of a return address at `offset`, which is within what was reserved.
    pub(crate) fn at(self, offset: u64) -> Key {
        Key(self.0.wrapping_add(offset))
    }
}

impl Key {
    /// The start of a range that no rule has a key in. Any user address may be added to it.
    pub(crate) const NEVER: Self = Self(3 << 62);
    const FOUR_BYTES: u64 = 1 << 61;

    #[inline(always)]
    pub(crate) fn with(self, position: Position, word: WordSize) -> Self {
        let word = match word {
            WordSize::Four => Self::FOUR_BYTES,
            WordSize::Eight => 0,
        };

        Self(self.0 | ((position as u64) << 62) | word)
    }
}

/// # Invariants
///
/// `rule` is initialised, and never written again, once `key` is neither `EMPTY` nor `BUSY`.
#[repr(C)]
struct Entry {
    key: AtomicU64,
    rule: UnsafeCell<MaybeUninit<Rule>>,
}

static_assert!(size_of::<Entry>() == ENTRY_BYTES);

struct Table {
    entries: Array<Entry>,
    /// What leaves an index of a hash.
    shift: u32,
    /// Odd and random, so that no file can choose its collisions.
    multiplier: u64,
    used: Used,
}

/// On a cache line of its own, away from what lookups read.
#[repr(align(64))]
struct Used(AtomicUsize);

impl Table {
    fn new(len: usize) -> Result<KBox<Self>> {
        let len = len.next_power_of_two();
        let mut entries = Array::with_capacity(len, GFP_KERNEL | __GFP_NOWARN)?;
        for _ in 0..len {
            entries.push_within_capacity(Entry {
                key: AtomicU64::new(EMPTY),
                rule: UnsafeCell::new(MaybeUninit::uninit()),
            })?;
        }

        // Keys come in runs with even gaps, which the golden ratio spreads best.
        let table = Self {
            entries,
            shift: len.leading_zeros().wrapping_add(1),
            multiplier: (0x9e37_79b9_7f4a_7c15 ^ (sys::random() >> 24)) | 1,
            used: Used(AtomicUsize::new(0)),
        };
        Ok(KBox::new(table, GFP_KERNEL | __GFP_NOWARN)?)
    }

    fn current(_rcu: &rcu::Guard) -> &Self {
        // SAFETY: There is a table from before the first walk until after the last, and one that
        // is replaced is freed only after a grace period.
        unsafe { &*TABLE.load(Acquire) }
    }

    #[inline(always)]
    fn home(&self, key: Key) -> usize {
        key.0.wrapping_mul(self.multiplier).wrapping_shr(self.shift) as usize
    }

    fn probes(&self, key: Key) -> impl Iterator<Item = &Entry> {
        let rest = self.entries.get(self.home(key)..).unwrap_or_default();

        Iterator::chain(rest.iter(), &self.entries).take(PROBES)
    }

    #[inline(always)]
    fn get(&self, key: Key) -> Option<&Rule> {
        (self.entries.get(self.home(key))?.get(key)).or_else(|| self.search(key))
    }

    #[inline(never)]
    fn search(&self, key: Key) -> Option<&Rule> {
        self.probes(key)
            .take_while(|entry| entry.key.load(Relaxed) != EMPTY)
            .find_map(|entry| entry.get(key))
    }

    fn insert(&self, key: Key, rule: Rule) -> bool {
        for entry in self.probes(key) {
            match entry.key.compare_exchange(EMPTY, BUSY, Relaxed, Relaxed) {
                Ok(_) => {
                    // SAFETY: Only who turned `EMPTY` into `BUSY` gets here, and nobody reads yet.
                    unsafe { (*entry.rule.get()).write(rule) };
                    // INVARIANT: The rule is in place.
                    entry.key.store(key.0, Release);
                    return true;
                }
                Err(other) if other == key.0 => break,
                Err(_) => {}
            }
        }
        false
    }

    /// A table that can grow is kept sparse, for speed. The largest is filled further.
    fn is_crowded(&self) -> bool {
        let len = self.entries.len();

        self.used.0.load(Relaxed) >= if len < largest() { len / 4 } else { len / 2 }
    }
}

impl Entry {
    /// The rule, if the entry holds one for `key`.
    #[inline(always)]
    fn get(&self, key: Key) -> Option<&Rule> {
        // SAFETY: No key is `EMPTY` or `BUSY`, so by the invariant the rule is there to stay.
        (self.key.load(Acquire) == key.0).then(|| unsafe { (*self.rule.get()).assume_init_ref() })
    }
}

/// The rule with this key, if it is known.
#[inline(always)]
pub(crate) fn get(key: Key) -> Option<Rule> {
    Table::current(&rcu::read_lock()).get(key).copied()
}

/// Remembers a rule, if there is room.
pub(crate) fn insert(key: Key, rule: Rule) {
    let rcu = rcu::read_lock();
    let table = Table::current(&rcu);

    if table.insert(key, rule) {
        table.used.0.fetch_add(1, Relaxed);
    }
    if table.is_crowded() {
        sys::schedule_upkeep();
    }
}

/// The most entries: half of the cache's bytes.
fn largest() -> usize {
    let fit = sys::cache_limit() / (2 * ENTRY_BYTES);

    (1 << fit.checked_ilog2().unwrap_or(0)).max(SMALLEST)
}

/// The table's size in bytes, and how many of them [`shrink`] would free.
pub(crate) fn bytes() -> (usize, usize) {
    let len = Table::current(&rcu::read_lock()).entries.len();
    let bytes = |entries: usize| entries.saturating_mul(ENTRY_BYTES);

    (bytes(len), bytes(len.saturating_sub(SMALLEST)))
}

/// Has the table replaced by the smallest.
pub(crate) fn shrink() {
    SHRINK.store(true, Relaxed);
    sys::schedule_upkeep();
}

/// Replaces the table if it is too full or too large. Sleeps, and is never run twice at once.
pub(crate) fn upkeep() {
    // SAFETY: There is a table, and only this function frees one.
    let old = unsafe { &*TABLE.load(Acquire) };
    let len = old.entries.len();

    let (new_len, keep) = if SHRINK.swap(false, Relaxed) || len > largest() {
        (SMALLEST, false)
    } else if old.is_crowded() {
        (len.saturating_mul(2).min(largest()), len < largest())
    } else {
        return;
    };
    let Ok(new) = Table::new(new_len) else {
        return;
    };

    for entry in old.entries.iter().filter(|_| keep) {
        let key = Key(entry.key.load(Relaxed));
        if key.0 != EMPTY && key.0 != BUSY && entry.get(key).is_some_and(|r| new.insert(key, *r)) {
            new.used.0.fetch_add(1, Relaxed);
        }
    }
    replace(KBox::into_raw(new));
}

fn replace(new: *mut Table) {
    let old = TABLE.swap(new, AcqRel);

    if !old.is_null() {
        // SAFETY: The context can sleep. After the grace period nobody sees the old table, which
        // came from a `KBox`.
        unsafe {
            kernel::bindings::synchronize_rcu();
            drop(KBox::from_raw(old));
        }
    }
}

/// Keeps a table in place. Walks are possible while it exists.
pub(crate) struct Rules(());

impl Rules {
    pub(crate) fn new() -> Result<Self> {
        replace(KBox::into_raw(Table::new(SMALLEST)?));
        Ok(Self(()))
    }
}

impl Drop for Rules {
    fn drop(&mut self) {
        replace(ptr::null_mut());
    }
}
