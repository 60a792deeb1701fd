// SPDX-License-Identifier: GPL-2.0

//! Has a kernel worker read pages of a file, where a walk must not start the read itself.
//!
//! A worker can be stuck for as long as the storage is. So there is a fixed number of reads, of
//! which one filesystem gets only a few, and each holds the module. `rmmod` then fails as busy,
//! where waiting for the work would hang.

use kernel::bindings;
use kernel::fs::File;
use kernel::prelude::*;
use kernel::sync::{aref::ARef, Arc, Completion};
use kernel::workqueue::Queue;

use crate::sys::filesystem::Filesystem;
use crate::sys::module::ModuleRef;
use crate::sys::page::Cgroup;
use crate::sys::time::Deadline;
use crate::sys::{alloc, c, percpu, task};

const SLOTS: usize = 64;
const READS_PER_FILESYSTEM: usize = 4;
/// How long an error is kept for the walk that comes back for the page.
const ERROR_MILLIS: u32 = 1000;

/// A read that is under way, or has failed. The addresses are only compared.
pub(crate) struct Read {
    page_cache: usize,
    filesystem: usize,
    /// The page that is wanted, and the length of the aligned run that is read with it.
    index: usize,
    len: usize,
    done: Arc<Completion>,
    failure: Option<(Error, Deadline)>,
}

kernel::sync::global_lock! {
    // SAFETY: The module initialises it before any walk.
    pub(crate) unsafe(uninit) static READS: SpinLock<[Option<Read>; SLOTS]> =
        [const { None }; SLOTS];
}

/// Starts to read the aligned run of `len` pages around `index`, and counts those that were missing.
pub(super) fn read_ahead(file: &File, index: usize, len: usize) -> usize {
    // SAFETY: The file is alive.
    unsafe { c::ustack_glue_read_ahead(file.as_ptr(), index, len) }
}

/// Has a worker read the page at `index`, with `len` around it. Waits killably if `may_wait`.
///
/// Fails if the last read of that page has. Otherwise the caller looks for the page again.
#[inline(never)]
pub(super) fn read_in_background(file: &File, index: usize, len: usize, may_wait: bool) -> Result {
    let done = loop {
        match submit(file, index, len)? {
            None if may_wait && task::nap() => {}
            done => break done,
        }
    };

    if let Some(done) = done.filter(|_| may_wait) {
        task::wait_killably(&done, isize::MAX);
    }
    Ok(())
}

/// Starts a read, or joins one that covers the page. Returns none if there is no room for it now.
fn submit(file: &File, index: usize, len: usize) -> Result<Option<Arc<Completion>>> {
    // SAFETY: The file is alive.
    let page_cache = unsafe { (*file.as_ptr()).f_mapping } as usize;
    let filesystem = Filesystem::of(file).address();
    let (mut reads, mut same_filesystem) = (READS.lock(), 0usize);

    for slot in reads.iter_mut() {
        let Some(read) = slot else { continue };
        let is_same_file = read.page_cache == page_cache;

        match read.failure {
            None if is_same_file && (read.index ^ index) < read.len => {
                return Ok(Some(read.done.clone()));
            }
            None if read.filesystem == filesystem => {
                same_filesystem = same_filesystem.wrapping_add(1);
            }
            Some((_, expiry)) if expiry.has_passed() => *slot = None,
            Some((error, _)) if is_same_file && read.index == index => {
                *slot = None;
                return Err(error);
            }
            _ => {}
        }
    }
    let free = (reads.iter_mut().enumerate())
        .filter(|(_, slot)| slot.as_ref().is_none_or(|read| read.failure.is_some()))
        .min_by_key(|(_, slot)| slot.is_some())
        .filter(|_| same_filesystem < READS_PER_FILESYSTEM);

    Ok(free.and_then(|(number, slot)| {
        let done = spawn(number, file.into(), index, len)?;
        let read = slot.insert(Read {
            page_cache,
            filesystem,
            index,
            len,
            done,
            failure: None,
        });

        Some(read.done.clone())
    }))
}

/// Queues the work of the read in the slot with this `number`. Does not sleep.
fn spawn(number: usize, file: ARef<File>, index: usize, len: usize) -> Option<Arc<Completion>> {
    let done = Arc::pin_init(Completion::new(), alloc::gfp(false)).ok()?;
    let (module, cgroup, own_done) = (ModuleRef::get()?, Cgroup::of(None), done.clone());
    let work = move || {
        let status = cgroup.charging(|| {
            percpu::count(c::USTACK_COUNTER_PAGES_READ, read_ahead(&file, index, len));
            // SAFETY: The file is alive.
            unsafe { c::ustack_glue_read_page(file.as_ptr(), index) }
        });
        let expiry = Deadline::after_millis(ERROR_MILLIS);
        let failure = (status != 0).then(|| (Error::from_errno(status), expiry));

        // SAFETY: This gives up the reference. `fput()` would keep the mount busy for longer.
        unsafe { bindings::__fput_sync(ARef::into_raw(file).as_ptr().cast()) };
        drop(cgroup);
        if let Some(slot) = READS.lock().get_mut(number) {
            *slot = (slot.take().filter(|_| failure.is_some())).map(|it| Read { failure, ..it });
        }
        // Nothing sleeps from here on, as `ModuleRef` requires.
        drop(module);
        own_done.complete_all();
    };
    // SAFETY: The system's queues are never destroyed.
    let queue = unsafe { Queue::from_raw(bindings::system_dfl_wq) };

    queue.try_spawn(alloc::gfp(false), work).ok().map(|()| done)
}
