// SPDX-License-Identifier: GPL-2.0

//! Remembers expensive work on a file that has failed.
//!
//! Each record has the obstacle. A later walk checks cheaply whether it is still there, and
//! repeats the work only if not. No record here can give a frame, so files that are not cached have
//! them too, for a short while.

use crate::binary::identity::Identity;
use crate::sys::alloc::{self, AllocError, Array};
use crate::sys::sync::Lock;
use crate::sys::time::Deadline;
use crate::walk::source::FileOffset;
use crate::walk::trace::End;

const RECORDS: usize = 256;
/// How long a record is believed if its file might change unnoticed, or be another.
const UNSETTLED_MILLIS: u32 = 1000;

/// What was tried.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Job {
    Index,
    Compile(FileOffset),
}

/// Why it failed.
#[derive(Clone, Copy)]
pub(super) enum Obstacle {
    /// The file's own contents.
    Contents(End),
    /// It is not worth trying with no more reads than these.
    Budget(usize),
    /// The page at this offset could not be read.
    Page(FileOffset),
    /// There was no room to sort an index in this many entries.
    Room(usize),
}

#[derive(Clone, Copy)]
struct Record {
    /// The whole identity, since a file can be made to have the digest of another.
    file: Identity,
    job: Job,
    obstacle: Obstacle,
    expiry: Option<Deadline>,
}

impl Record {
    fn is_of(&self, file: &Identity, job: Job) -> bool {
        self.job == job && self.file.is(file)
    }
}

/// The latest failures, newest first.
pub(super) struct Failures(Lock<Array<Option<Record>>>);

impl Failures {
    pub(super) fn new() -> Result<Self, AllocError> {
        Lock::new(Array::from_elem(None, RECORDS, alloc::gfp(true))?).map(Self)
    }

    /// What stopped `job` the last time that it failed.
    pub(super) fn find(&self, file: &Identity, job: Job) -> Option<Obstacle> {
        let records = self.0.lock();
        let record = (records.iter().map_while(Option::as_ref)).find(|it| it.is_of(file, job))?;

        (!record.expiry.is_some_and(|it| it.has_passed())).then_some(record.obstacle)
    }

    /// `is_settled` says whether `file` still names the bytes that were read, and only those.
    pub(super) fn remember(&self, file: &Identity, is_settled: bool, job: Job, obstacle: Obstacle) {
        let mut moved = Some(Record {
            file: *file,
            job,
            obstacle,
            expiry: (!is_settled).then(|| Deadline::after_millis(UNSETTLED_MILLIS)),
        });

        // Records move down by one, until the one that this replaces or the oldest drops out.
        for place in self.0.lock().iter_mut() {
            core::mem::swap(place, &mut moved);
            if moved.as_ref().is_none_or(|old| old.is_of(file, job)) {
                break;
            }
        }
    }
}
