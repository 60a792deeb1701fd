// SPDX-License-Identifier: GPL-2.0

//! The executable mappings that earlier walks of an address space went through.
//!
//! While the address space's sequence number stands still they are known without a lock. Once
//! it has moved, each is looked up again, and most are found unchanged.

use kernel::alloc::Flags;
use kernel::bindings;
use kernel::mm::MmWithUser;
use kernel::prelude::*;

use crate::binary::cache::Cache;
use crate::sys::mm::{self, MmState};
use crate::sys::module;
use crate::sys::sync::{rcu_read_lock, RcuGuard};
use crate::target::mapping::Mapping;
use crate::walk::machine::Address;
use crate::walk::trace::End;

/// How many address spaces a workspace remembers.
const SPACES: usize = 8;

/// The most mappings that are kept from one walk to the next, and that one walk may pass through.
const KEPT: usize = 256;
const MOST: usize = 2048;
/// The same for atomic walks, which cannot make more room, and check those kept without a budget.
const ATOMIC_KEPT: usize = 24;
const ATOMIC_MOST: usize = 48;
/// So few are searched one by one, and need not be in order.
const FEW: usize = 16;

/// How long a sequence number is believed, in jiffies: far too short for it to wrap around.
const LIFETIME: usize = 8 * bindings::CONFIG_HZ as usize;

/// One address space.
///
/// # Invariants
///
/// The mappings in `list` do not overlap, and are sorted if they are more than [`FEW`]. All were seen
/// in address space `id`, no earlier than `since`, when its sequence number was `sequence` or later.
pub(crate) struct Space {
    id: u64,
    sequence: u32,
    since: usize,
    /// The cache's clock when it was last told that these mappings' binaries are in use.
    clock: u64,
    /// New whenever a mapping has left `list`. See [`crate::walk::recent`].
    salt: u64,
    /// Whether all that is known must be forgotten before the next walk.
    is_spoilt: bool,
    list: KVec<Mapping>,
    /// The index in `list` that was found last.
    hint: usize,
}

/// The address spaces that were walked last.
pub(crate) struct Spaces {
    /// Which was last used, and which is the next to be given to another.
    last: usize,
    victim: usize,
    all: [Space; SPACES],
}

impl Spaces {
    pub(crate) fn new() -> Self {
        Self {
            last: 0,
            victim: 0,
            all: core::array::from_fn(|_| Space::new()),
        }
    }

    /// The one that the last walk went through.
    pub(crate) fn last(&self) -> Option<&Space> {
        self.all.get(self.last % SPACES)
    }

    /// Turns to `mm`, and forgets what may no longer hold of it. Does not sleep.
    #[inline(always)]
    pub(crate) fn enter<const ATOMIC: bool>(
        &mut self,
        mm: &MmWithUser,
        cache: &Cache,
    ) -> Option<(&mut Space, MmState)> {
        let rcu = rcu_read_lock();
        let now = mm::observe(mm, &rcu);

        if self.last()?.id != now.id {
            self.turn_to(now.id);
        }
        let space = self.all.get_mut(self.last % SPACES)?;
        let unmoved = (space.id, space.sequence) == (now.id, now.sequence)
            && now.sequence % 2 == 0
            && now.jiffies.wrapping_sub(space.since) < LIFETIME;
        // SAFETY: It is called only if no mapping changed between being seen and `now`. So each
        // inode was alive at the start of this RCU section, and inodes are freed by RCU.
        let unwritten = |it: &Mapping| unsafe { it.placement.inode.has_stamp(it.stamp) };

        if !(unmoved && space.list.len() <= KEPT && space.list.iter().all(unwritten)) {
            space.look_again::<ATOMIC>(mm, (now.id, now.sequence), now.jiffies);
        }
        if space.clock != cache.clock() {
            space.mark_used(cache, &rcu);
        }
        Some((space, now))
    }

    #[inline(never)]
    fn turn_to(&mut self, id: u64) {
        self.last = (self.all.iter().position(|space| space.id == id)).unwrap_or_else(|| {
            self.victim = self.victim.wrapping_add(1) % SPACES;
            self.victim
        });
    }

    /// Makes room in each for the mappings of an ordinary process, or for all that atomic walks keep.
    pub(crate) fn reserve(&mut self, is_atomic: bool) -> Result {
        let len = if is_atomic { ATOMIC_MOST } else { FEW };

        (self.all.iter_mut()).try_for_each(|space| Ok(space.list.reserve(len, GFP_KERNEL)?))
    }

    /// Ends an atomic walk. One that `has_guessed` for want of a table has left its guesses among the
    /// recent rules, and may have mappings whose binaries will be cached by the next.
    pub(crate) fn leave_atomic(&mut self, has_guessed: bool) {
        let space = self.all.get_mut(self.last % SPACES);

        if let Some(space) = space.filter(|it| has_guessed || it.list.len() > ATOMIC_KEPT) {
            (space.is_spoilt, space.sequence) = (true, 1);
        }
    }
}

impl Space {
    fn new() -> Self {
        Self {
            id: 0,
            sequence: 1,
            since: 0,
            clock: 0,
            salt: module::random(),
            is_spoilt: false,
            list: KVec::new(),
            hint: 0,
        }
    }

    pub(crate) fn salt(&self) -> u64 {
        self.salt
    }

    /// Keeps the mappings that are still there.
    #[cold]
    #[inline(never)]
    fn look_again<const ATOMIC: bool>(
        &mut self,
        mm: &MmWithUser,
        (id, sequence): (u64, u32),
        jiffies: usize,
    ) {
        let before = self.list.len();
        let worth_it = self.id == id && before <= KEPT && !self.is_spoilt;

        // INVARIANT: What is left has been seen since the address space had that sequence number.
        match (worth_it && !ATOMIC)
            .then(|| mm.mmap_read_trylock())
            .flatten()
        {
            // `retain` would copy even what stays in place.
            Some(mappings) if self.list.iter().all(|known| known.is_still_in(&mappings)) => {}
            Some(mappings) => self.list.retain(|known| known.is_still_in(&mappings)),
            None if worth_it && ATOMIC => self.list.retain(|known| known.is_still_in_lockless(mm)),
            None if before > KEPT => self.list = KVec::new(),
            None => self.list.clear(),
        }
        if self.list.is_empty() || self.list.len() != before {
            self.new_salt();
        }
        (self.id, self.sequence, self.since) = (id, sequence, jiffies);
        self.is_spoilt = false;
    }

    /// The kernel's generator takes a lock, so this stirs the random salt that it began with.
    fn new_salt(&mut self) {
        let mixed = (self.salt ^ (self.salt >> 29)).wrapping_mul(0x9e37_79b9_7f4a_7c15);

        self.salt = (mixed ^ (mixed >> 32)).wrapping_add(0x2545_f491_4f6c_dd1d);
    }

    #[cold]
    #[inline(never)]
    fn mark_used(&mut self, cache: &Cache, rcu: &RcuGuard) {
        self.clock = cache.clock();
        for binary in self.list.iter().filter_map(|it| cache.get(it.binary?, rcu)) {
            cache.mark_used(binary);
        }
    }

    /// The mapping that was found or added last.
    pub(super) fn last(&self) -> Option<&Mapping> {
        self.list.get(self.hint)
    }

    /// The mapping that was found or added last, if it holds `address`.
    #[inline(always)]
    pub(super) fn hinted(&self, address: Address) -> Option<&Mapping> {
        self.last().filter(|it| it.placement.contains(address.0))
    }

    /// Makes the mapping that holds `address` the hinted one. False if none is known.
    #[inline(always)]
    pub(super) fn turn_to(&mut self, address: Address) -> bool {
        self.position(address)
            .map(|index| self.hint = index)
            .is_some()
    }

    /// The mapping that holds `address`, if one is known.
    #[inline(always)]
    pub(super) fn find(&mut self, address: Address) -> Option<&Mapping> {
        if self.hinted(address).is_none() && !self.turn_to(address) {
            return None;
        }
        self.last()
    }

    /// As [`Space::find`], for those who may not write.
    pub(crate) fn get(&self, address: Address) -> Option<&Mapping> {
        self.list.get(self.position(address)?)
    }

    #[inline(always)]
    fn position(&self, Address(address): Address) -> Option<usize> {
        if self.list.len() <= FEW {
            return self
                .list
                .iter()
                .position(|it| it.placement.contains(address));
        }
        let index = self
            .list
            .partition_point(|it| it.placement.start <= address)
            .checked_sub(1)?;

        self.list
            .get(index)?
            .placement
            .contains(address)
            .then_some(index)
    }

    /// Adds a mapping that was seen since [`Spaces::enter`], in place of those that it overlaps.
    ///
    /// If it needs more room, `gfp` says how that may be allocated, if at all.
    #[inline]
    pub(super) fn insert(
        &mut self,
        new: &Mapping,
        gfp: impl FnOnce() -> Option<Flags>,
    ) -> Result<(), End> {
        let (list, place) = (&mut self.list, &new.placement);
        let overlaps = |old: &Mapping| {
            old.placement.contains(place.start) || place.contains(old.placement.start)
        };

        if let Some(index) = list.iter().position(overlaps) {
            match list.get_mut(index) {
                // The rules of a binary that was evicted and is back have not changed.
                Some(old) if (old.placement, old.stamp) == (*place, new.stamp) => {
                    (*old, self.hint) = (*new, index);
                    return Ok(());
                }
                _ => {}
            }
            // The rules of generated code that has only grown still hold.
            let has_lost_code = list
                .iter()
                .any(|old| overlaps(old) && !old.has_become(place));

            list.retain(|old| !overlaps(old));
            if has_lost_code {
                self.new_salt();
            }
        }
        let list = &mut self.list;
        if list.len() >= MOST {
            return Err(End::Budget);
        }
        if list.len() == list.capacity() {
            list.reserve(8, gfp().ok_or(End::NoMemory)?)
                .map_err(|_| End::NoMemory)?;
        }

        // INVARIANT: It overlaps nothing, and goes in at its place if the order matters.
        if list.len() == FEW {
            // By insertion, since the library's sort takes more stack than the kernel has to spare.
            for end in 1..FEW {
                let start =
                    |list: &[Mapping], index: usize| list.get(index).map(|it| it.placement.start);

                for index in (0..end).rev() {
                    if start(list, index) > start(list, index.wrapping_add(1)) {
                        list.swap(index, index.wrapping_add(1));
                    }
                }
            }
        }
        self.hint = match list.len() {
            len @ ..FEW => len,
            _ => list.partition_point(|old| old.placement.start < place.start),
        };
        match self.hint == list.len() {
            true => list.push_within_capacity(*new).map_err(|_| End::NoMemory),
            false => list
                .insert_within_capacity(self.hint, *new)
                .map_err(|_| End::NoMemory),
        }
    }
}
