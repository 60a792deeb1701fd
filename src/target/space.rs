// SPDX-License-Identifier: GPL-2.0

//! The executable mappings that earlier walks of an address space went through.
//!
//! While the address space's sequence number stands still they are known without a lock. Once
//! it has moved, each is looked up again, and most are found unchanged.

use kernel::alloc::Flags;
use kernel::bindings;
use kernel::mm::MmWithUser;
use kernel::prelude::*;
use kernel::sync::rcu;

use crate::sys::{self, c};
use crate::target::mapping::Mapping;
use crate::walk::machine::Address;
use crate::walk::trace::End;

/// The most mappings that are kept from one walk to the next, and that one walk may pass through.
const KEPT: usize = 256;
const MOST: usize = 2048;

const HINTS: usize = 512;

/// How long a sequence number is believed, in jiffies: far too short for it to wrap around.
const LIFETIME: usize = 8 * bindings::CONFIG_HZ as usize;

/// One address space.
///
/// # Invariants
///
/// `list` is sorted, and its mappings do not overlap. All were seen in address space `id`, no
/// earlier than `since`, when its sequence number was `sequence` or later.
pub(crate) struct Space {
    id: u64,
    sequence: u32,
    since: usize,
    /// New whenever a mapping has left `list`. See [`crate::walk::recent`].
    salt: u64,
    list: KVec<Mapping>,
    /// For a hash of an address, the index in `list` that last held one like it.
    hints: [u8; HINTS],
}

impl Space {
    pub(crate) const fn new() -> Self {
        Self {
            id: 0,
            sequence: 1,
            since: 0,
            salt: 0,
            list: KVec::new(),
            hints: [0; HINTS],
        }
    }

    /// Describes `mm`. The guard keeps the inodes that it maps at this moment.
    #[inline]
    pub(crate) fn observe(mm: &MmWithUser, _rcu: &rcu::Guard) -> c::ustack_space {
        let mut now = c::ustack_space::default();

        // SAFETY: `mm` is alive.
        unsafe { c::ustack_glue_space(mm.as_raw(), &mut now) };
        now
    }

    pub(crate) fn id(&self) -> u64 {
        self.id
    }

    #[inline(always)]
    pub(crate) fn salt(&self) -> u64 {
        self.salt
    }

    /// Forgets what may no longer hold.
    ///
    /// # Safety
    ///
    /// `now` comes from [`Space::observe`] of `mm`, under an RCU guard that is still held.
    #[inline]
    pub(crate) unsafe fn refresh(&mut self, mm: &MmWithUser, now: &c::ustack_space) {
        let unmoved = (self.id, self.sequence) == (now.id, now.sequence)
            && now.sequence % 2 == 0
            && now.jiffies.wrapping_sub(self.since) < LIFETIME;
        // SAFETY: No mapping changed between being seen and `now`, so each inode was alive at the
        // start of the caller's RCU section, and inodes are freed by RCU.
        let unwritten = |mapping: &Mapping| unsafe { mapping.is_unwritten() };

        if !(unmoved && self.list.len() <= KEPT && self.list.iter().all(unwritten)) {
            self.look_again(mm, now);
        }
    }

    /// Keeps the mappings that are still there. Does not sleep.
    #[cold]
    #[inline(never)]
    fn look_again(&mut self, mm: &MmWithUser, now: &c::ustack_space) {
        let before = self.list.len();
        let worth_it = self.id == now.id && before <= KEPT;

        // INVARIANT: What is left has been seen since `now`.
        match worth_it.then(|| mm.mmap_read_trylock()).flatten() {
            Some(mappings) => self.list.retain(|known| known.is_still_in(&mappings)),
            None if before > KEPT => self.list = KVec::new(),
            None => self.list.clear(),
        }
        if self.list.is_empty() || self.list.len() != before {
            self.salt = sys::random();
        }
        (self.id, self.sequence, self.since) = (now.id, now.sequence, now.jiffies);
    }

    /// The mapping that holds `address`, if one is known.
    #[inline(always)]
    pub(crate) fn find(&mut self, address: Address) -> Option<&Mapping> {
        match self.hinted(address) {
            Some(mapping) if mapping.range.contains(address) => self.hinted(address),
            _ => self.search(address),
        }
    }

    #[inline(always)]
    fn hinted(&self, address: Address) -> Option<&Mapping> {
        (self.list).get(usize::from(*self.hints.get(hint_for(address))?))
    }

    #[cold]
    #[inline(never)]
    fn search(&mut self, address: Address) -> Option<&Mapping> {
        let (index, mapping) = search(&self.list, address)?;

        *self.hints.get_mut(hint_for(address))? = index as u8;
        Some(mapping)
    }

    /// As [`Space::find`], for those who may not write.
    pub(crate) fn lookup(&self, address: Address) -> Option<&Mapping> {
        Some(search(&self.list, address)?.1)
    }

    /// Adds a mapping that was seen since [`Space::refresh`], in place of those it overlaps.
    pub(crate) fn insert(&mut self, new: Mapping, gfp: impl FnOnce() -> Flags) -> Result<(), End> {
        let list = &mut self.list;
        let before = list.len();

        list.retain(|old| !old.range.contains(new.start()) && !new.range.contains(old.start()));
        if list.len() != before {
            self.salt = sys::random();
        }
        if list.len() >= MOST {
            return Err(End::Budget);
        }
        if list.len() == list.capacity() {
            list.reserve(8, gfp()).map_err(|_| End::NoMemory)?;
        }
        // INVARIANT: It overlaps nothing, and goes in at its place.
        let index = list.partition_point(|old| old.start() < new.start());
        list.insert_within_capacity(index, new)
            .map_err(|_| End::NoMemory)
    }
}

#[inline(always)]
fn hint_for(address: Address) -> usize {
    (address.0 >> 12) as usize % HINTS
}

#[inline(always)]
fn search(list: &[Mapping], address: Address) -> Option<(usize, &Mapping)> {
    let after = list.partition_point(|mapping| mapping.start() <= address);
    let index = after.checked_sub(1)?;

    Some((
        index,
        list.get(index).filter(|m| m.range.contains(address))?,
    ))
}
