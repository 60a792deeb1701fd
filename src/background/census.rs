// SPDX-License-Identifier: GPL-2.0

//! Visits each file that any process maps as code, a limited number in each tick.

use kernel::mm::{Mm, MmWithUser};
use kernel::prelude::*;
use kernel::sync::aref::ARef;

use crate::binary::identity::Identity;
use crate::sys::mm::{self, Kind, Placement};
use crate::sys::task;
use crate::sys::time::Deadline;

/// The most tasks and mappings that one tick looks at.
const STEPS: usize = 4096;
/// The most time that it takes, however many other mappings lie between those of code.
const MILLIS: u32 = 100;
/// A process whose mappings are locked in so many ticks is left out.
const MAX_TRIES: u8 = 3;

/// One mapping of a file's code.
pub(super) struct Mapped {
    pub(super) placement: Placement,
    pub(super) identity: Identity,
}

impl Mapped {
    /// The one at `address`, if there is one. Fails while it is being changed.
    pub(super) fn at(mm: &MmWithUser, address: u64) -> Result<Option<Self>> {
        Placement::peek_lockless(mm, address, |&placement, words| {
            let digest = placement.digest;

            Self {
                placement,
                identity: Identity { words, digest },
            }
        })
    }

    pub(super) fn is_of_file(&self) -> bool {
        self.placement.kind == Kind::File
    }
}

/// The process that a census has got to.
struct Visit {
    mm: ARef<Mm>,
    user: u32,
    /// The address to go on from.
    from: u64,
    tries: u8,
}

impl Visit {
    /// The next mapping of code that is not anonymous. Fails if the mappings are being changed.
    fn next(&mut self) -> Result<Option<Mapped>> {
        let Some(mm) = self.mm.mmget_not_zero().map(MmWithUser::into_mmput_async) else {
            return Ok(None);
        };
        let Some(address) = mm::next_code(&mm, self.from, u64::MAX)? else {
            return Ok(None);
        };
        let mapped = Mapped::at(&mm, address)?.ok_or(EAGAIN)?;

        self.from = mapped.placement.start.saturating_add(mapped.placement.len);
        Ok(Some(mapped))
    }
}

/// One pass over all processes.
pub(super) struct Census {
    /// The lowest ID of the tasks that are yet to be looked at.
    next_task: Option<i32>,
    visit: Option<Visit>,
}

impl Census {
    pub(super) fn new() -> Self {
        Self {
            next_task: Some(1),
            visit: None,
        }
    }

    /// Goes on for one tick, and tells whether all processes have been seen. Sleeps.
    ///
    /// `found` is given each mapping of a file, with its process and that process's user.
    pub(super) fn go_on(&mut self, mut found: impl FnMut(&Mapped, &Mm, u32)) -> bool {
        let by = Deadline::after_millis(MILLIS);

        for _ in (0..STEPS).take_while(|_| !by.has_passed()) {
            let Some(visit) = &mut self.visit else {
                let Some(id) = self.next_task else {
                    return true;
                };
                let process;

                (self.next_task, process) = task::next_process(id);
                self.visit = process.map(|(mm, user)| Visit {
                    mm,
                    user,
                    from: 0,
                    tries: 1,
                });
                continue;
            };

            match visit.next() {
                Ok(Some(mapped)) if mapped.is_of_file() => found(&mapped, &visit.mm, visit.user),
                Ok(Some(_)) => {}
                Err(_) if visit.tries < MAX_TRIES => {
                    visit.tries = visit.tries.saturating_add(1);
                    return false;
                }
                Ok(None) | Err(_) => self.visit = None,
            }
        }
        false
    }
}
