// SPDX-License-Identifier: GPL-2.0

//! From an address to its rule, if that takes no file and no wait. This is the fast side.

use core::num::NonZeroU64;

use kernel::mm::MmWithUser;

use crate::binary::cache::{Cache, Handle};
use crate::binary::identity::Identity;
use crate::sys::mm::{Kind, Placement};
use crate::sys::sync::rcu_read_lock;
use crate::target::mapping::Mapping;
use crate::target::meter::{pay, pay_for_search, Cost, Meter, Miss};
use crate::target::space::Space;
use crate::walk::machine::{Address, Position, WordSize};
use crate::walk::packed::PackedRule;
use crate::walk::source::FileOffset;
use crate::walk::trace::End;

const BITS: u32 = 11;

/// How many rules of return addresses one CPU keeps by their place in a file.
pub(crate) const FILE_RULES: usize = 1 << BITS;

/// The rule of one return address, by its place in a file.
///
/// A new process has none of the walker's recent rules, which go by address. But it makes the same
/// calls in the same files as the process before, and this finds them faster than a table does.
#[derive(Clone, Copy, Default)]
pub(crate) struct FileRule {
    /// The serial number of the binary, and the offset in it.
    key: (Option<NonZeroU64>, u64),
    rule: PackedRule,
}

/// The address of a frame's instruction.
#[inline(always)]
pub(super) fn instruction(ip: Address, position: Position) -> Address {
    Address(ip.0.wrapping_sub(position.lookback()))
}

/// What is known of a process's code.
pub(crate) struct KnownCode<'a> {
    pub(crate) mm: &'a MmWithUser,
    pub(crate) cache: &'a Cache,
    pub(crate) space: &'a mut Space,
    /// There is one if the walk is atomic.
    pub(crate) meter: Option<&'a Meter>,
}

impl KnownCode<'_> {
    /// The rule for a frame of 64-bit code, or [`PackedRule::NONE`].
    #[inline(never)]
    pub(crate) fn look_up(
        &mut self,
        file_rules: &mut [FileRule; FILE_RULES],
        ip: Address,
        position: Position,
    ) -> PackedRule {
        let Some(mapping) = self.space.hinted(instruction(ip, position)) else {
            return self.in_other_mapping(file_rules, ip, position);
        };
        let Some(handle) = mapping.binary else {
            return PackedRule::NONE;
        };
        let offset = mapping.placement.offset_of(ip.0);
        let key = (Some(handle.serial()), offset);
        let hash = (offset ^ (handle.serial().get() << 16)).wrapping_mul(0x61c8_8647) as u32;
        let known = file_rules.get_mut((hash >> (u32::BITS - BITS)) as usize);

        match known.filter(|_| position == Position::AfterCall) {
            Some(known) if known.key == key => known.rule,
            known => self.in_table(handle, offset, position, known),
        }
    }

    #[inline(never)]
    fn in_table(
        &self,
        handle: Handle,
        offset: u64,
        position: Position,
        keep: Option<&mut FileRule>,
    ) -> PackedRule {
        let rule = pay_for_search(self.meter, || {
            (self.cache).look_up(handle, FileOffset(offset), position, WordSize::Eight, None)
        });

        if let Some(keep) = keep.filter(|_| rule != PackedRule::NONE) {
            let key = (Some(handle.serial()), offset);
            *keep = FileRule { key, rule };
        }
        rule
    }

    /// Turns to the mapping that holds `ip`, and looks again.
    #[inline(never)]
    fn in_other_mapping(
        &mut self,
        file_rules: &mut [FileRule; FILE_RULES],
        ip: Address,
        position: Position,
    ) -> PackedRule {
        let address = instruction(ip, position);

        let is_known = match self.meter {
            None => self.space.turn_to(address) || self.add_mapping(address),
            meter => pay(meter, Cost::OTHER_MAPPING).is_ok() && self.space.turn_to(address),
        };

        match is_known {
            true => self.look_up(file_rules, ip, position),
            false => PackedRule::NONE,
        }
    }

    /// Remembers the mapping that holds `address`, if its binary is in the cache.
    #[inline(never)]
    fn add_mapping(&mut self, address: Address) -> bool {
        let added = Placement::peek(self.mm, address.0, |placement, words| {
            let (identity, rcu) = (
                Identity {
                    words,
                    digest: placement.digest,
                },
                rcu_read_lock(),
            );
            let mapping = match placement.kind {
                Kind::File => Mapping::of_file(
                    *placement,
                    identity.stamp(),
                    self.cache.find(&identity, &rcu)?,
                ),
                _ => Mapping::bare(*placement),
            };

            self.space.insert(&mapping, || None).ok()
        });

        added.flatten().is_some()
    }

    /// Remembers the mapping that holds `address`, if there is one, for an atomic walk.
    #[inline(never)]
    pub(super) fn add_mapping_lockless(&mut self, address: Address) -> Result<(), End> {
        pay(self.meter, Cost::NEW_MAPPING)?;

        let added = Placement::peek_lockless(self.mm, address.0, |placement, words| {
            let (digest, rcu) = (placement.digest, rcu_read_lock());
            let identity = Identity { words, digest };
            let mapping = match placement.kind {
                Kind::File => match self.cache.find(&identity, &rcu) {
                    Some(binary) => Mapping::of_file(*placement, identity.stamp(), binary),
                    None => Mapping::uncached(*placement, &identity),
                },
                _ => Mapping::bare(*placement),
            };

            self.space.insert(&mapping, || None)
        });

        added.or(Err(End::WouldWait))?.unwrap_or(Ok(()))
    }

    /// Looks a known mapping up again if its binary has been evicted, and tells whether it did.
    ///
    /// The worker may have compiled the file again since. This is for atomic walks.
    pub(super) fn renew_evicted(&mut self, address: Address) -> bool {
        let handle = self.space.find(address).and_then(|it| it.binary);

        handle.is_some_and(|it| self.cache.get(it, &rcu_read_lock()).is_none())
            && self.add_mapping_lockless(address).is_ok()
    }

    /// Notes that an atomic walk has no rule for a frame in a known mapping.
    ///
    /// Returns whether the walk should go on by frame pointer.
    pub(super) fn note_miss(&mut self, meter: &Meter, miss: Miss) -> bool {
        let mapping = self.space.find(instruction(miss.ip, miss.position));

        meter.note_miss(mapping.is_some_and(Mapping::can_be_cached).then_some(miss));
        // The guess is made whether or not it can be paid for.
        let _ = pay(Some(meter), Cost::MISS);
        mapping.is_none_or(Mapping::may_keep_frame_pointers)
    }
}
