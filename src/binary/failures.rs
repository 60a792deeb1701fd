// SPDX-License-Identifier: GPL-2.0

//! Work on a file that cost much and then failed.
//!
//! What is remembered is the obstacle. A later walk checks cheaply whether it is still there, and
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
    /// The page at this offset was not to be had.
    Page(FileOffset),
    /// There was no room to sort an index in this many entries.
    Room(usize),
}

#[derive(Clone, Copy)]
struct Record {
    /// All of it, since a file can be made to have the digest of another.
    file: Identity,
    job: Job,
    obstacle: Obstacle,
    expiry: Option<Deadline>,
}

struct Records {
    all: Array<Option<Record>>,
    /// The next to be replaced.
    oldest: usize,
}

impl Records {
    fn position(&self, file: &Identity, job: Job) -> Option<usize> {
        (self.all.iter().map_while(Option::as_ref))
            .position(|record| record.job == job && record.file.is(file))
    }
}

/// The latest failures.
pub(super) struct Failures(Lock<Records>);

impl Failures {
    pub(super) fn new() -> Result<Self, AllocError> {
        let all = Array::from_elem(None, RECORDS, alloc::gfp(true))?;

        Lock::new(Records { all, oldest: 0 }).map(Self)
    }

    /// What stopped `job` the last time that it failed.
    pub(super) fn find(&self, file: &Identity, job: Job) -> Option<Obstacle> {
        let records = self.0.lock();
        let record = (*records.all.get(records.position(file, job)?)?)?;

        (!record.expiry.is_some_and(|it| it.has_passed())).then_some(record.obstacle)
    }

    /// `is_settled` says whether `file` still names the bytes that were read, and only those.
    pub(super) fn remember(&self, file: &Identity, is_settled: bool, job: Job, obstacle: Obstacle) {
        let record = Record {
            file: *file,
            job,
            obstacle,
            expiry: (!is_settled).then(|| Deadline::after_millis(UNSETTLED_MILLIS)),
        };
        let records = &mut *self.0.lock();

        let index = records.position(file, job).unwrap_or_else(|| {
            let next = records.oldest.wrapping_add(1) % RECORDS;
            core::mem::replace(&mut records.oldest, next)
        });
        if let Some(place) = records.all.get_mut(index) {
            *place = Some(record);
        }
    }
}
