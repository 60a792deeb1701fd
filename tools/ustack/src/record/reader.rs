// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The thread that reads the ring. It waits for nothing else, so that a slow tracker loses no sample.

use std::mem;
use std::os::fd::RawFd;
use std::sync::{mpsc, Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use libbpf_rs::RingBuffer;
use ustack_probes::bpf::Variable;
use ustack_probes::sys::Bell;
use ustack_probes::Recorder;

use super::batch::Batch;
use super::join::Join;

/// How many records are read before the tracker is told of them.
const RECORDS_AT_ONCE: u32 = 4096;
/// While the batch is larger than this, records stay in the ring. It counts those that it loses.
const MAX_BATCH_BYTES: usize = 64 << 20;
/// The ring has this header before each record, and aligns it to as many bytes.
const RING_HEADER: usize = 8;

#[derive(Default)]
struct State {
    join: Join,
    /// The tracker waits until the reader has got to this position, or to the end of the ring.
    drain_until: Option<u64>,
}

struct Shared {
    /// Neither thread waits for anything while it has the lock.
    state: Mutex<State>,
    drained: Condvar,
    wake_reader: Bell,
    wake_tracker: Bell,
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The tracker's end of the reader, which runs until the tool exits.
pub struct Reader {
    shared: Arc<Shared>,
    ring_bytes: u64,
    pub tid: u32,
}

fn read_for_good(
    shared: &Shared,
    ring: &RingBuffer,
    mut stack_epoch: Variable<u64>,
    ring_bytes: u64,
    tick: Duration,
) {
    loop {
        let state = shared.lock();
        let drain_until = state.drain_until;
        let is_full = state.join.batch.bytes > MAX_BATCH_BYTES && drain_until.is_none();
        drop(state);
        if is_full {
            shared.wake_reader.wait(-1, tick);
            continue;
        }
        let has_more = ring.consume_raw() < 0;

        let mut state = shared.lock();
        let (position, has_news) = (state.join.batch.end, !state.join.batch.items.is_empty());
        if state.join.ids.renew(position, ring_bytes) {
            stack_epoch.set(stack_epoch.get() + 1);
        }
        let is_drained = drain_until.is_some_and(|until| !has_more || position >= until);
        if is_drained {
            state.drain_until = None;
        }
        drop(state);

        if is_drained {
            shared.drained.notify_one();
        } else if has_news {
            shared.wake_tracker.ring();
        }
        if !has_more {
            shared.wake_reader.wait(ring.epoll_fd(), tick);
        }
    }
}

impl Reader {
    /// Records lie in the ring for at most one `tick`.
    pub fn start(recorder: &Recorder, tick: Duration) -> Result<Self> {
        let shared = Arc::new(Shared {
            state: Mutex::default(),
            drained: Condvar::new(),
            wake_reader: Bell::new()?,
            wake_tracker: Bell::new()?,
        });
        let (theirs, mut count) = (shared.clone(), 0);
        let ring = recorder.ring(move |record| {
            let join = &mut theirs.lock().join;
            join.batch.end += (RING_HEADER + record.len().next_multiple_of(RING_HEADER)) as u64;
            join.take(record);
            count = (count + 1) % RECORDS_AT_ONCE;
            -i32::from(count == 0)
        })?;

        let (theirs, ring_bytes) = (shared.clone(), recorder.ring_bytes() as u64);
        let stack_epoch = recorder.variable(".data.stack_epoch")?;
        let (tell_tid, tid) = mpsc::channel();
        let read = move || {
            // SAFETY: The call takes no pointers.
            let _ = tell_tid.send(unsafe { libc::gettid() } as u32);
            read_for_good(&theirs, &ring, stack_epoch, ring_bytes, tick);
        };
        (thread::Builder::new()
            .name("ustack-read".into())
            .spawn(read))
        .context("cannot start a thread")?;
        Ok(Self {
            shared,
            ring_bytes,
            tid: tid.recv()?,
        })
    }

    /// Waits until there may be a batch or `other` has input, and tells whether `other` has.
    pub fn wait(&self, other: RawFd, timeout: Duration) -> bool {
        self.shared.wake_tracker.wait(other, timeout)
    }

    /// Waits until the batch has all records that are in the ring now.
    pub fn drain(&self) {
        let mut state = self.shared.lock();

        state.drain_until = Some(state.join.batch.end + self.ring_bytes);
        self.shared.wake_reader.ring();
        drop(
            self.shared
                .drained
                .wait_while(state, |it| it.drain_until.is_some()),
        );
    }

    /// Pauses the reader while `work` runs, which must not wait for anything.
    pub fn with_join<T>(&self, work: impl FnOnce(&mut Join) -> T) -> T {
        work(&mut self.shared.lock().join)
    }

    /// Takes what has been read, right after a last piece of `work` as in [`Self::with_join`].
    pub fn take_batch(&self, work: impl FnOnce(&mut Join)) -> Batch {
        let batch = self.with_join(|join| {
            work(join);
            let next = Batch {
                end: join.batch.end,
                ..Batch::default()
            };
            mem::replace(&mut join.batch, next)
        });

        if batch.bytes > MAX_BATCH_BYTES {
            self.shared.wake_reader.ring();
        }
        batch
    }
}
