// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Writing to standard error, standard output and pipes, without depending on their readers.
//!
//! A reader may stall for good: a pager, a terminal after Ctrl-S, or `tee` on a dead disk. So each
//! file has an [`Outlet`]. Descriptors of the same file share one, which keeps their order.

mod outlet;
mod status;

use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{mpsc, Arc, LazyLock, Mutex, PoisonError};

use outlet::{Descriptor, Kind, Message, Outlet};
pub use status::status_line;

/// A file's device and inode.
type FileId = (libc::dev_t, libc::ino_t);

static OUTLETS: Mutex<Vec<(FileId, Arc<Outlet>)>> = Mutex::new(Vec::new());
static STDERR: LazyLock<Arc<Outlet>> = LazyLock::new(|| outlet_of(&io::stderr()));
static IS_SIGNALLED: AtomicBool = AtomicBool::new(false);

fn outlet_of(file: &dyn AsFd) -> Arc<Outlet> {
    // SAFETY: Zeros are a valid `stat`, and the pointer is to one.
    let id = unsafe {
        let mut stat: libc::stat = std::mem::zeroed();
        libc::fstat(file.as_fd().as_raw_fd(), &mut stat);
        (stat.st_dev, stat.st_ino)
    };
    let mut outlets = OUTLETS.lock().unwrap_or_else(PoisonError::into_inner);

    let known = outlets.iter().find(|it| it.0 == id).map(|it| it.1.clone());
    known.unwrap_or_else(|| {
        let new = Arc::new(Outlet::start());
        outlets.push((id, new.clone()));
        new
    })
}

fn to_stderr(kind: Kind, text: String) {
    STDERR.send(Message {
        kind,
        to: Arc::new(io::stderr()),
        bytes: text.into(),
        receipt: None,
    });
}

/// Writes whole lines to standard error. It never fails, and never waits for long.
pub fn print_lines(lines: String) {
    to_stderr(Kind::Lines, lines);
}

/// Shows what ustack's own crates log, as messages for the user.
struct Messages;

impl log::Log for Messages {
    fn enabled(&self, metadata: &log::Metadata) -> bool {
        metadata.target().starts_with("ustack")
    }

    fn log(&self, record: &log::Record) {
        if self.enabled(record.metadata()) {
            print_lines(format!("ustack: {}\n", record.args()));
        }
    }

    fn flush(&self) {}
}

/// Sends the crates' messages and status lines through standard error's queue.
pub fn start() {
    let _ = log::set_logger(&Messages);
    log::set_max_level(log::LevelFilter::Info);
    let _ = ustack_symbols::debuginfod::STATUS_LINE.set(status_line);
}

/// From now on no reader can keep the tool from exiting. A signal handler may call this.
pub fn note_signal() {
    IS_SIGNALLED.store(true, Relaxed);
}

/// Waits until standard error has taken all lines. Call it before exiting.
pub fn finish() {
    STDERR.finish(|| IS_SIGNALLED.load(Relaxed));
}

/// Standard output, a pipe or a device, which takes profiles in turn.
pub struct Stream {
    to: Descriptor,
    outlet: Arc<Outlet>,
    receipt: mpsc::Sender<io::Result<()>>,
    results: mpsc::Receiver<io::Result<()>>,
    /// How many profiles were sent whose results have not been taken.
    pending: usize,
}

impl Stream {
    pub fn new(file: impl AsFd + Send + Sync + 'static) -> Self {
        let (receipt, results) = mpsc::channel();

        Self {
            outlet: outlet_of(&file),
            to: Arc::new(file),
            receipt,
            results,
            pending: 0,
        }
    }

    /// Queues a profile. [`Self::results`] or [`Self::finish`] tells what became of it.
    pub fn send(&mut self, bytes: Vec<u8>) {
        self.pending += 1;
        self.outlet.send(Message {
            kind: Kind::Profile,
            to: self.to.clone(),
            bytes,
            receipt: Some(self.receipt.clone()),
        });
    }

    /// A result for each profile that has been written or dropped since the last call.
    pub fn results(&mut self) -> Vec<io::Result<()>> {
        let results = Vec::from_iter(self.results.try_iter().take(self.pending));

        self.pending -= results.len();
        results
    }

    /// Waits for the remaining results. If a signal ends the wait, one error stands for the rest.
    pub fn finish(&mut self) -> Vec<io::Result<()>> {
        let mut results = self.results();

        if self.pending > 0 {
            self.outlet.finish(|| IS_SIGNALLED.load(Relaxed));
            results.extend(self.results());
        }
        results.extend(match std::mem::take(&mut self.pending) {
            0 => None,
            1 => Some(Err(io::Error::other("its reader has stalled"))),
            periods => Some(Err(io::Error::other(format!(
                "its reader has stalled, so {periods} periods were dropped"
            )))),
        });
        results
    }
}
