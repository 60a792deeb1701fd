// SPDX-License-Identifier: GPL-2.0

//! Finds the files that one process, or every process, maps as code. It takes no lock.

use kernel::mm::{Mm, MmWithUser};
use kernel::sync::aref::ARef;
use kernel::task::Task;

use crate::sys::mm::{self, Kind, Placement};
use crate::sys::task::{self, Thread};

/// The most tasks and mappings that one call of [`Scan::resume`] looks at.
const STEPS: usize = 4096;

/// A process that causes work. This keeps neither its memory nor its files.
#[derive(Clone)]
pub(super) struct Process {
    pub(super) mm: ARef<Mm>,
    /// The user who pays for the work.
    pub(super) user: u32,
}

impl Process {
    fn of(task: &Task) -> Option<Self> {
        let mm = MmWithUser::into_mmput_async(Thread::other(task).get_mm()?);

        Some(Self {
            mm: ARef::<Mm>::from(&***mm),
            user: task::payer_of(task),
        })
    }
}

/// A file, and an address where a process maps it as code.
#[derive(Clone, Copy)]
pub(super) struct MappedCode {
    pub(super) address: u64,
    /// Names the file for as long as it is mapped, however it is changed.
    pub(super) file: u64,
}

impl MappedCode {
    /// Returns none if the mapping has no file. A vDSO counts as a file, though it has no inode.
    pub(super) fn new(placement: &Placement) -> Option<Self> {
        (placement.kind == Kind::File).then(|| Self {
            address: placement.start,
            file: match placement.inode.number() {
                0 => placement.digest,
                inode => inode,
            },
        })
    }

    /// The file that `mm` maps at `address`, unless that mapping is being changed.
    pub(super) fn at(mm: &MmWithUser, address: u64) -> Option<Self> {
        Placement::peek_lockless(mm, address, |placement, _| Self::new(placement)).ok()??
    }
}

/// A pass over mappings, which can be resumed.
pub(super) struct Scan {
    /// The process that is being visited, and the address to continue from.
    visit: Option<(Process, u64)>,
    /// The lowest ID of the tasks that are yet to be visited.
    next_task: Option<i32>,
}

impl Scan {
    pub(super) fn of(process: &Process) -> Self {
        Self {
            visit: Some((process.clone(), 0)),
            next_task: None,
        }
    }

    pub(super) fn of_all() -> Self {
        Self {
            visit: None,
            next_task: Some(1),
        }
    }

    /// Passes more mappings to `found`, and returns whether the scan is finished.
    pub(super) fn resume(&mut self, mut found: impl FnMut(&Process, MappedCode)) -> bool {
        for _ in 0..STEPS {
            self.visit = match (self.visit.take(), self.next_task) {
                (Some((process, from)), _) => mm::hold(&process.mm).and_then(|mm| {
                    let range = mm::next_code(&mm, from)?;

                    if let Some(code) = MappedCode::at(&mm, range.start) {
                        found(&process, code);
                    }
                    Some((process, range.end))
                }),
                (None, Some(from)) => {
                    let found = task::next_process(from);

                    self.next_task = found.as_ref().map(|(id, _)| id.saturating_add(1));
                    found.and_then(|(_, task)| Some((Process::of(&*task?)?, 0)))
                }
                (None, None) => return true,
            };
        }
        false
    }
}
