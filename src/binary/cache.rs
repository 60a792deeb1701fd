// SPDX-License-Identifier: GPL-2.0

//! The binaries that all processes share, within `cache_limit_kb`.
//!
//! The cache holds no reference to a file. It knows one by an [`Identity`] that any change moves,
//! and a file that could change unnoticed is not cached at all.
//!
//! It is an array of slots, which lookups read under RCU. A binary lies in one of a few slots that
//! its identity hashes to. One lock covers all changes of the slots, and the count of bytes.
//!
//! A walk may evict any binary, and takes the least recently used. *Speculative* work compiles whole
//! files in the background. It may evict only unused binaries of a lower [`Priority`] than its own.

use core::num::NonZeroU64;

use crate::binary::failures::Failures;
use crate::binary::identity::Identity;
use crate::binary::object::{Binary, Priority};
use crate::binary::quota::Quota;
use crate::binary::table::Table;
use crate::sys::alloc::{self, AllocError, Arc, Array, PAGE_SIZE};
use crate::sys::atomic::{AtomicU64, Ordering::Relaxed};
use crate::sys::module;
use crate::sys::sync::{rcu_read_lock, Lock, RcuBox, RcuCell, RcuGuard};
use crate::walk::long::LongRule;
use crate::walk::machine::{Position, WordSize};
use crate::walk::packed::PackedRule;
use crate::walk::source::FileOffset;

const SLOTS: usize = 1 << 14;
/// How many slots one binary can be in.
const WAYS: usize = 8;
/// Eviction takes the binary with the lowest rank among at least so many.
const CANDIDATES: usize = 16;
/// What a second adds to the clock. An eviction adds one.
const SECOND: u64 = 1 << 32;
/// A binary is unused after so long without a walk: one whose file is watched, and any other.
const UNUSED_WATCHED: u64 = 30 * SECOND;
const UNUSED: u64 = 2 * SECOND;

/// Names a binary in the cache, and keeps nothing alive. After eviction it finds nothing.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Handle {
    slot: u32,
    serial: NonZeroU64,
}

impl Handle {
    /// That of `binary`, if it is in the cache.
    pub fn of(binary: &Binary) -> Option<Self> {
        Some(Self {
            slot: binary.slot.load(Relaxed).try_into().ok()?,
            serial: binary.serial,
        })
    }

    /// The binary's serial number.
    pub fn serial(self) -> NonZeroU64 {
        self.serial
    }
}

/// Ranks a binary for eviction. The lowest goes first, and one with no rank stays.
type Rank = Option<(Priority, u64)>;

/// The rank for a walk, and for reclaim.
fn by_last_use(binary: &Binary) -> Rank {
    Some((Priority::UNWATCHED, binary.last_used.load(Relaxed)))
}

struct State {
    /// A bit for each slot that has a binary.
    occupied: Array<u64>,
    files: usize,
    bytes: usize,
    /// The word of `occupied` that eviction has looked at last.
    hand: usize,
}

/// The cache.
pub struct Cache {
    slots: Array<RcuCell<Arc<Binary>>>,
    /// Odd and random. It spreads files over the slots.
    multiplier: u64,
    /// Counts evictions and seconds. Lookups write nothing, so each time that it moves, those who
    /// keep handles call [`Cache::mark_used`].
    clock: AtomicU64,
    state: Lock<State>,
    pub(super) failures: Failures,
    pub(super) quota: Arc<Quota>,
}

impl Cache {
    /// An empty cache. Sleeps.
    pub fn new() -> Result<Self, AllocError> {
        let mut slots = Array::with_capacity(SLOTS, alloc::gfp(true))?;
        for _ in 0..SLOTS {
            slots.push(RcuCell::new(), alloc::gfp(true))?;
        }

        Ok(Self {
            slots,
            multiplier: module::random() | 1,
            // A binary that no walk has marked is unused from the start.
            clock: AtomicU64::new(UNUSED_WATCHED),
            state: Lock::new(State {
                occupied: Array::from_elem(0, SLOTS / 64, alloc::gfp(true))?,
                files: 0,
                bytes: 0,
                hand: 0,
            })?,
            failures: Failures::new()?,
            quota: Arc::new(Quota::new(), alloc::gfp(true))?,
        })
    }

    fn at<'a>(&'a self, slot: usize, rcu: &'a RcuGuard) -> Option<&'a Arc<Binary>> {
        self.slots.get(slot)?.get(rcu)
    }

    /// The binary of `handle`, unless it has been evicted.
    pub fn get<'a>(&'a self, handle: Handle, rcu: &'a RcuGuard) -> Option<&'a Arc<Binary>> {
        (self.at(handle.slot as usize, rcu)).filter(|binary| binary.serial == handle.serial)
    }

    /// As [`Table::look_up`], in the table of `handle`.
    ///
    /// It takes no lock and no reference, allocates nothing and writes nothing that is shared.
    #[inline(never)]
    pub fn look_up(
        &self,
        handle: Handle,
        offset: FileOffset,
        position: Position,
        word: WordSize,
        long: Option<&mut LongRule>,
    ) -> PackedRule {
        let rcu = rcu_read_lock();

        match self
            .get(handle, &rcu)
            .and_then(|binary| binary.table.get(&rcu))
        {
            Some(table) => table.look_up(offset, position, word, long),
            None => PackedRule::NONE,
        }
    }

    /// The slots that a binary with this identity can be in.
    fn ways(&self, identity: &Identity) -> impl Iterator<Item = usize> + Clone {
        let hash = (identity.digest ^ identity.stamp()).wrapping_mul(self.multiplier);
        let first = (hash >> const { u64::BITS - SLOTS.ilog2() }) as usize;

        (0..WAYS).map(move |way| first ^ way)
    }

    /// The binary with this identity.
    pub fn peek<'a>(&'a self, identity: &Identity, rcu: &'a RcuGuard) -> Option<&'a Arc<Binary>> {
        let mut binaries = self.ways(identity).filter_map(|slot| self.at(slot, rcu));

        binaries.find(|binary| binary.identity.is(identity))
    }

    /// As [`Cache::peek`], but the binary counts as being in use.
    pub fn find<'a>(&'a self, identity: &Identity, rcu: &'a RcuGuard) -> Option<&'a Arc<Binary>> {
        (self.peek(identity, rcu)).inspect(|binary| self.mark_used(binary))
    }

    /// Moves with each eviction and each [`Cache::tick`].
    pub fn clock(&self) -> u64 {
        self.clock.load(Relaxed)
    }

    /// Says that `binary` is in use. It writes only if the clock has moved since the last time.
    pub fn mark_used(&self, binary: &Binary) {
        if binary.last_used.load(Relaxed) != self.clock() {
            binary.last_used.store(self.clock(), Relaxed);
        }
    }

    /// Lets a second pass. The worker calls it, so binaries age only while atomic walks are made.
    pub fn tick(&self) {
        self.clock.fetch_add(SECOND, Relaxed);
    }

    /// The rank of `binary` for speculative work of this `priority`, or else for a walk.
    fn rank(&self, binary: &Binary, priority: Option<Priority>) -> Rank {
        let Some(priority) = priority else {
            return by_last_use(binary);
        };
        let (own, last_used) = (binary.priority(), binary.last_used.load(Relaxed));
        let unused_after = match own {
            Priority::UNWATCHED => UNUSED,
            _ => UNUSED_WATCHED,
        };

        (own < priority && self.clock().saturating_sub(last_used) >= unused_after)
            .then_some((own, last_used))
    }

    /// Adds `binary` if there is room, and returns the one to use: another walk may have been first.
    ///
    /// One that `is_speculative` is the first to go until a walk has used it.
    pub(super) fn add(
        &self,
        binary: Arc<Binary>,
        may_sleep: bool,
        is_speculative: bool,
    ) -> Arc<Binary> {
        let Ok(new) = RcuBox::new(binary.clone(), alloc::gfp(may_sleep)) else {
            return binary;
        };
        let (state, rcu) = (&mut *self.state.lock(), rcu_read_lock());

        if let Some(first) = self.peek(&binary.identity, &rcu) {
            return first.clone();
        }
        let priority = is_speculative.then_some(Priority::MAPPED);
        if !self.make_room(state, binary.own_bytes(), Binary::NOT_CACHED, priority) {
            return binary;
        }
        // A free slot comes before any that has a rank.
        let ways = (self.ways(&binary.identity)).filter_map(|slot| match self.at(slot, &rcu) {
            Some(old) => Some((Some(self.rank(old, priority)?), slot)),
            None => Some((None, slot)),
        });
        let Some((_, slot)) = ways.min_by_key(|&(rank, _)| rank) else {
            return binary;
        };

        self.evict(state, slot);
        if !is_speculative {
            self.mark_used(&binary);
        }
        binary.slot.store(slot, Relaxed);
        self.flip(state, slot, Some(new));
        state.files = state.files.saturating_add(1);
        state.bytes = state.bytes.saturating_add(binary.own_bytes());
        binary
    }

    /// Fills a slot that is empty, or empties one that is not.
    fn flip(&self, state: &mut State, slot: usize, new: Option<RcuBox<Arc<Binary>>>) {
        if let Some((cell, bits)) = self.slots.get(slot).zip(state.occupied.get_mut(slot / 64)) {
            *bits ^= 1 << (slot % 64);
            cell.replace(new);
        }
    }

    /// Gives `binary` a new table of `bytes`, and evicts others if need be. False if it does not fit,
    /// or if the binary is not in the cache.
    pub(super) fn set_table(
        &self,
        binary: &Binary,
        table: RcuBox<Table>,
        bytes: usize,
        is_speculative: bool,
    ) -> bool {
        let state = &mut *self.state.lock();
        let (slot, old) = (binary.slot.load(Relaxed), binary.table_bytes.load(Relaxed));
        let priority = is_speculative.then(|| binary.priority());
        let fits = slot != Binary::NOT_CACHED
            && (bytes <= old || self.make_room(state, bytes.wrapping_sub(old), slot, priority));

        if fits {
            state.bytes = state.bytes.saturating_sub(old).saturating_add(bytes);
            binary.table_bytes.store(bytes, Relaxed);
            binary.table.replace(Some(table));
        }
        fits
    }

    /// Evicts any but the binary in `spared`, until `bytes` more are within the limit.
    ///
    /// Speculative work has a `priority`, and leaves a quarter of the cache to walks.
    fn make_room(
        &self,
        state: &mut State,
        bytes: usize,
        spared: usize,
        priority: Option<Priority>,
    ) -> bool {
        let limit = match priority {
            Some(_) => (module::cache_limit() / 4).wrapping_mul(3),
            None => module::cache_limit(),
        };

        while state.bytes.saturating_add(bytes) > limit {
            let Some(victim) = self.victim(state, spared, |it| self.rank(it, priority)) else {
                return false;
            };
            self.evict(state, victim);
        }
        true
    }

    /// The slot of a binary whose `rank` is low. It is not `spared`, nor one that has no rank.
    fn victim(
        &self,
        state: &mut State,
        spared: usize,
        rank: impl Fn(&Binary) -> Rank,
    ) -> Option<usize> {
        let (rcu, mut best, mut left) = (rcu_read_lock(), None, CANDIDATES);

        for _ in 0..SLOTS / 64 {
            state.hand = state.hand.wrapping_add(1) % (SLOTS / 64);
            let mut bits = *state.occupied.get(state.hand)?;

            while bits != 0 {
                let slot = (state.hand << 6) | bits.trailing_zeros() as usize;
                let binary = self.at(slot, &rcu).filter(|_| slot != spared);

                if let Some(rank) = binary.and_then(|it| rank(it)) {
                    best = best.filter(|&(old, _)| old <= rank).or(Some((rank, slot)));
                    left = left.saturating_sub(1);
                }
                bits &= bits.wrapping_sub(1);
            }
            if left == 0 {
                break;
            }
        }
        best.map(|(_, slot)| slot)
    }

    /// Empties a slot, and tells how many bytes that frees.
    fn evict(&self, state: &mut State, slot: usize) -> usize {
        let rcu = rcu_read_lock();
        let Some(binary) = self.at(slot, &rcu) else {
            return 0;
        };
        let bytes = binary
            .own_bytes()
            .saturating_add(binary.table_bytes.load(Relaxed));

        binary.slot.store(Binary::NOT_CACHED, Relaxed);
        // A walk that sleeps may hold the binary for any time.
        binary.table.replace(None);
        self.flip(state, slot, None);
        self.clock.fetch_add(1, Relaxed);
        state.files = state.files.saturating_sub(1);
        state.bytes = state.bytes.saturating_sub(bytes);
        bytes
    }

    /// Evicts binaries until `is_enough` holds for the bytes freed and those left. Returns the former.
    fn shrink(&self, is_enough: impl Fn(usize, usize) -> bool) -> usize {
        let mut freed = 0usize;

        loop {
            let state = &mut *self.state.lock();
            let victim = (!is_enough(freed, state.bytes))
                .then(|| self.victim(state, Binary::NOT_CACHED, by_last_use));
            let Some(victim) = victim.flatten() else {
                return freed;
            };
            freed = freed.saturating_add(self.evict(state, victim));
        }
    }

    /// How many files the cache knows, and its size in bytes.
    pub fn size(&self) -> (usize, usize) {
        let state = self.state.lock();

        (state.files, state.bytes)
    }

    /// Makes room for speculative work to add one more binary, and returns whether there is some.
    ///
    /// A `user` other than root gets half of the cache, and past that must give up a table.
    pub fn has_free_room(&self, user: u32, priority: Priority) -> bool {
        let (state, priority) = (&mut *self.state.lock(), Some(priority));

        if user != 0 && self.quota.used_by(user) >= module::cache_limit() / 2 {
            let rank = |binary: &Binary| {
                let rcu = rcu_read_lock();
                let charge = binary.table.get(&rcu)?.charge.as_ref()?;

                self.rank(binary, priority).filter(|_| charge.is_of(user))
            };
            let Some(victim) = self.victim(state, Binary::NOT_CACHED, rank) else {
                return false;
            };
            self.evict(state, victim);
        }
        self.make_room(state, Binary::bytes_with(0), Binary::NOT_CACHED, priority)
    }

    /// How many pages reclaim could free.
    pub fn reclaimable(&self) -> usize {
        self.size().1.div_ceil(PAGE_SIZE)
    }

    /// Frees about so many pages, and tells how many.
    pub fn reclaim(&self, pages: usize) -> usize {
        (self.shrink(|freed, _| freed / PAGE_SIZE >= pages)).div_ceil(PAGE_SIZE)
    }

    /// Brings the cache down to a limit that has been lowered.
    pub fn trim(&self) {
        self.shrink(|_, left| left <= module::cache_limit());
    }
}
