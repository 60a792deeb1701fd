// SPDX-License-Identifier: GPL-2.0

//! Work on a file that cost much and then failed.
//!
//! What is remembered is the obstacle. A later walk checks cheaply whether it is still there, and
//! repeats the work only if not. No record here can give a frame, so files that are not cached have
//! them too, for a short while.

use kernel::prelude::*;
use kernel::sync::global_lock;

use crate::target::area::Code;
use crate::target::budget::Deadline;
use crate::walk::machine::Position;
use crate::walk::source::FileOffset;
use crate::walk::trace::End;

const RECORDS: usize = 256;
/// How long a record is believed if its file might change unnoticed, or be another.
const UNSETTLED_MILLIS: u32 = 1000;

/// What was tried.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Job {
    Index,
    Rule(FileOffset, Position),
}

/// Why it failed.
#[derive(Clone, Copy)]
pub(crate) enum Obstacle {
    /// The file's own contents.
    Contents(End),
    /// It is not worth trying with no more reads than these.
    Budget(usize),
    /// The page at this offset was not to be had.
    Page(FileOffset),
    /// There was no room to sort an index in this many entries.
    Room(usize),
}

/// A file's digest and stamp, and the job.
type Key = (u64, u64, Job);

#[derive(Clone, Copy)]
struct Record {
    key: Key,
    obstacle: Obstacle,
    expiry: Option<Deadline>,
}

struct Records {
    all: [Option<Record>; RECORDS],
    /// The next to be replaced.
    oldest: usize,
}

global_lock! {
    // SAFETY: `init` initialises it, before any walk.
    unsafe(uninit) static FAILURES: SpinLock<Records> = Records {
        all: [None; RECORDS],
        oldest: 0,
    };
}

/// # Safety
///
/// Is called once, before any walk.
pub(crate) unsafe fn init() {
    // SAFETY: By the caller's guarantee.
    unsafe { FAILURES.init() };
}

impl Records {
    fn position(&self, key: Key) -> Option<usize> {
        (self.all.iter().map_while(Option::as_ref)).position(|record| record.key == key)
    }
}

fn key(code: &Code, job: Job) -> Key {
    (code.digest, code.identity.stamp, job)
}

/// What stopped `job` the last time that it failed.
pub(crate) fn find(code: &Code, job: Job) -> Option<Obstacle> {
    let records = FAILURES.lock();
    let record = (*records.all.get(records.position(key(code, job))?)?)?;

    (!record.expiry.is_some_and(|it| it.has_passed())).then_some(record.obstacle)
}

pub(crate) fn remember(code: &Code, job: Job, obstacle: Obstacle) {
    let settled = code.identity.is_settled() && code.is_unchanged();
    let record = Record {
        key: key(code, job),
        obstacle,
        expiry: (!settled).then(|| Deadline::after_millis(UNSETTLED_MILLIS)),
    };
    let mut records = FAILURES.lock();

    let index = records.position(record.key).unwrap_or_else(|| {
        let next = records.oldest.wrapping_add(1) % RECORDS;
        core::mem::replace(&mut records.oldest, next)
    });
    if let Some(place) = records.all.get_mut(index) {
        *place = Some(record);
    }
}
