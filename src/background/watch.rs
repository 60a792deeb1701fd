// SPDX-License-Identifier: GPL-2.0

//! Notices when a file that is still mapped has lost its table, or has a new change time.
//!
//! The kernel reports neither, and holding a file would keep its filesystem mounted. So each file
//! has a *witness*: one process that maps it, and the address. Once a tick the worker looks at the
//! file through that mapping. This costs the same however many processes share the file.
//!
//! A witness may exit while other processes, such as its children, still map the file. A
//! [`Census`] then finds one of them, or shows that there is none. It also tells the cache which
//! binaries are unmapped. No census runs while nothing changes.

use kernel::mm::{Mm, MmWithUser};
use kernel::prelude::*;
use kernel::sync::aref::ARef;

use crate::background::census::{Census, Mapped};
use crate::background::inbox::{MappedCode, MAPPINGS};
use crate::background::pressure::Pressure;
use crate::binary::cache::Handle;
use crate::binary::frameless::FRAMELESS;
use crate::sys::alloc;
use crate::sys::atomic::Ordering::Relaxed;
use crate::sys::sync::rcu_read_lock;
use crate::unwind::walk::CACHE;

/// The most files that are watched, and the most for one user other than root.
const FILES: usize = 8192;
const FILES_FOR_ONE: usize = 2048;
/// The most ticks between two tries at a file whose table does not get further.
const MAX_BACKOFF: u8 = 64;
/// A census that takes more than one tick is followed by so many ticks of rest for each further one.
const REST_A_TICK: u32 = 4;

/// A process that maps a file.
pub(super) struct Witness {
    pub(super) mm: ARef<Mm>,
    /// Who pays for compiling the file.
    pub(super) user: u32,
    pub(super) address: u64,
}

enum Whereabouts {
    Known(Witness),
    /// The witness no longer maps the file.
    Lost,
    /// It was lost before the present census began. If that finds no other, there is none.
    Sought,
}

/// One file.
struct Watch {
    /// The address of its inode.
    inode: u64,
    whereabouts: Whereabouts,
    /// Whether no walk has lacked its table yet.
    is_early: bool,
    /// The binary whose `is_watched` this has set.
    binary: Option<Handle>,
    /// The file's stamp when it was last ready or last tried, or zero before that.
    stamp: u64,
    /// Where its table ended at the last look, if it had a binary and that was not whole.
    uncompiled: Option<u64>,
    /// The ticks until the next try, and how many the last try set that to.
    wait: u8,
    backoff: u8,
}

impl Watch {
    fn witness(&self) -> Option<&Witness> {
        match &self.whereabouts {
            Whereabouts::Known(witness) => Some(witness),
            Whereabouts::Lost | Whereabouts::Sought => None,
        }
    }

    fn set_binary(&mut self, new: Option<Handle>) {
        let (cache, rcu) = (CACHE.get(), rcu_read_lock());

        if new != self.binary {
            for (handle, is_watched) in [(self.binary, false), (new, true)] {
                if let Some(binary) = handle.and_then(|it| cache.get(it, &rcu)) {
                    binary.is_watched.store(is_watched, Relaxed);
                }
            }
            self.binary = new;
        }
    }

    /// The file as the witness maps it now. If it no longer does, the file becomes lost.
    fn look(&mut self) -> Option<Mapped> {
        let Witness { mm, address, .. } = self.witness()?;
        let mapped = match mm.mmget_not_zero().map(MmWithUser::into_mmput_async) {
            Some(mm) => Mapped::at(&mm, *address).ok()?,
            None => None,
        };
        let mapped =
            mapped.filter(|it| it.is_of_file() && it.placement.inode.number() == self.inode);

        if mapped.is_none() {
            self.whereabouts = Whereabouts::Lost;
            self.set_binary(None);
        }
        mapped
    }

    /// Looks at the file. If it is time to compile it, returns its stamp.
    fn check(&mut self, pressure: &Pressure) -> Option<u64> {
        let mapped = self.look()?;
        let (cache, rcu, stamp) = (CACHE.get(), rcu_read_lock(), mapped.identity.stamp());
        let binary = cache.peek(&mapped.identity, &rcu);
        let uncompiled = binary.and_then(|it| it.uncompiled());
        let has_changed = self.stamp != 0 && stamp != self.stamp;

        if let Some(binary) = binary {
            cache.mark_mapped(binary);
            FRAMELESS.learn(mapped.placement.file_number(), binary);
        }
        self.set_binary(binary.and_then(|it| Handle::of(it)));

        let is_ready = binary.is_some() && uncompiled.is_none();
        if is_ready || has_changed || uncompiled != self.uncompiled || pressure.has_reclaimed() {
            (self.wait, self.backoff) = (0, 0);
        }
        (self.uncompiled, self.wait) = (uncompiled, self.wait.saturating_sub(1));
        if is_ready {
            self.stamp = stamp;
            return None;
        }
        (mapped.identity.is_settled()
            && self.wait == 0
            && (has_changed || pressure.allows_compiling()))
        .then_some(stamp)
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.set_binary(None);
    }
}

/// The files that the worker keeps ready.
#[derive(Default)]
pub(super) struct Watches {
    /// Sorted by inode.
    files: KVVec<Watch>,
    pressure: Pressure,
    census: Option<Census>,
    is_census_due: bool,
    /// The ticks until the next census may begin.
    rest: u32,
}

fn position(files: &[Watch], inode: u64) -> Result<usize, usize> {
    files.binary_search_by_key(&inode, |watch| watch.inode)
}

impl Watches {
    /// Whether there is no need for another tick.
    pub(super) fn is_idle(&self) -> bool {
        self.files.is_empty() && self.census.is_none()
    }

    /// Watches a file that `mm` maps, unless there are too many. Sleeps.
    pub(super) fn add(&mut self, (mm, user): (&Mm, u32), code: MappedCode, is_early: bool) {
        let index = match position(&self.files, code.inode) {
            Ok(index) => index,
            Err(index) if self.insert(index, code.inode, user).is_ok() => index,
            Err(_) => return,
        };
        let Some(watch) = self.files.get_mut(index) else {
            return;
        };

        // An older witness is likelier to stay.
        if watch.witness().is_none() {
            watch.whereabouts = Whereabouts::Known(Witness {
                mm: mm.into(),
                user,
                address: code.start,
            });
        }
        watch.is_early &= is_early;
        watch.set_binary(code.binary.or(watch.binary));
    }

    fn insert(&mut self, index: usize, inode: u64, user: u32) -> Result {
        let own = (self.files.iter().filter_map(Watch::witness)).filter(|it| it.user == user);

        if self.files.len() >= FILES || (user != 0 && own.count() >= FILES_FOR_ONE) {
            return Err(ENOSPC);
        }
        let watch = Watch {
            inode,
            whereabouts: Whereabouts::Lost,
            is_early: true,
            binary: None,
            stamp: 0,
            uncompiled: None,
            wait: 0,
            backoff: 0,
        };

        self.files.reserve(1, alloc::gfp(true))?;
        (self.files.insert_within_capacity(index, watch)).or(Err(ENOMEM))
    }

    /// Stops watching the files that no walk has lacked.
    pub(super) fn drop_early(&mut self) {
        self.files.retain(|watch| !watch.is_early);
    }

    /// Checks each file, and goes on with the census. Sleeps.
    ///
    /// `compile` is given the witness of each file that should be compiled, and whether that is
    /// early work. It tells whether it has taken the file on.
    pub(super) fn tick(&mut self, mut compile: impl FnMut(&Witness, bool) -> bool) {
        self.pressure.tick();
        for watch in self.files.iter_mut() {
            match (watch.check(&self.pressure), &watch.whereabouts) {
                (Some(stamp), Whereabouts::Known(witness)) if compile(witness, watch.is_early) => {
                    // The table may need the room of unmapped binaries.
                    self.is_census_due |= watch.backoff == 0;
                    watch.backoff = watch.backoff.saturating_mul(2).clamp(1, MAX_BACKOFF);
                    (watch.stamp, watch.wait) = (stamp, watch.backoff);
                }
                (_, Whereabouts::Lost) => self.is_census_due = true,
                _ => {}
            }
        }
        self.take_census();
    }

    fn take_census(&mut self) {
        let (cache, files) = (CACHE.get(), &mut self.files);

        if self.census.is_none() && self.rest != 0 {
            self.rest = self.rest.saturating_sub(1);
        } else if self.census.is_none() && core::mem::take(&mut self.is_census_due) {
            for watch in files.iter_mut().filter(|watch| watch.witness().is_none()) {
                watch.whereabouts = Whereabouts::Sought;
            }
            cache.begin_census();
            self.census = Some(Census::new());
        }
        let Some(census) = &mut self.census else {
            return;
        };
        let found = |mapped: &Mapped, mm: &Mm, user| {
            if let Some(binary) = cache.peek(&mapped.identity, &rcu_read_lock()) {
                cache.mark_mapped(binary);
            }
            let index = position(files, mapped.placement.inode.number());
            // A user who is out of credit must not keep a file from others who map it.
            let can_pay = |user| MAPPINGS.credit.allows(user);
            let is_better = |old: &Witness| !can_pay(old.user) && can_pay(user);

            if let Some(watch) = (index.ok().and_then(|index| files.get_mut(index)))
                .filter(|watch| watch.witness().is_none_or(is_better))
            {
                watch.whereabouts = Whereabouts::Known(Witness {
                    mm: mm.into(),
                    user,
                    address: mapped.placement.start,
                });
            }
        };

        if census.go_on(found) {
            files.retain(|watch| !matches!(watch.whereabouts, Whereabouts::Sought));
            cache.end_census();
            self.census = None;
        } else {
            self.rest = self
                .rest
                .saturating_add(REST_A_TICK)
                .min(MAX_BACKOFF.into());
        }
    }
}
