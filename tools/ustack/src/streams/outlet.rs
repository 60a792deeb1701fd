// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A queue and a thread that write to one pipe, terminal or file, whose reader may stall.
//!
//! The thread makes ordinary blocking writes. `O_NONBLOCK` is no option, since the shell and the
//! recorded command share the descriptor and would get that flag too.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::{mpsc, Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use std::{mem, thread};

/// How long a sender waits for a reader. A reader that keeps up gets each message before its
/// sender goes on, so the order holds among different outlets and against a command's output.
const PATIENCE: Duration = Duration::from_millis(100);
/// After a signal, [`Outlet::finish`] gives up on a reader that takes nothing for this long.
const LONGEST_STALL: Duration = Duration::from_secs(2);
/// After a signal, it gives up on any reader after this long.
const LONGEST_FINISH: Duration = Duration::from_secs(10);
/// Roughly the memory that a queued message takes besides its bytes.
const MESSAGE_OVERHEAD: usize = 128;
const ERASE_LINE: &[u8] = b"\r\x1b[2K";

pub type Descriptor = Arc<dyn AsFd + Send + Sync>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// Lines for the user. Those that are dropped are counted, and a line says how many.
    Lines,
    /// A terminal's status line, which the next message erases. An empty one only erases.
    Status,
    Profile,
}

impl Kind {
    /// How many bytes of this kind may wait. The newest message stays, whatever its size.
    fn limit(self) -> usize {
        match self {
            Self::Lines => 256 << 10,
            Self::Status => 0,
            Self::Profile => 16 << 20,
        }
    }
}

pub struct Message {
    pub kind: Kind,
    pub to: Descriptor,
    pub bytes: Vec<u8>,
    /// Gets the result, once the message has been written or dropped.
    pub receipt: Option<mpsc::Sender<io::Result<()>>>,
}

impl Message {
    fn size(&self) -> usize {
        self.bytes.len() + MESSAGE_OVERHEAD
    }

    fn settle(self, result: io::Result<()>) {
        let _ = self.receipt.map(|receipt| receipt.send(result));
    }
}

#[derive(Default)]
struct State {
    /// Oldest first. The message that is being written is not among them.
    queue: VecDeque<Message>,
    /// The size of the queue's messages, by [`Kind`].
    sizes: [usize; 3],
    /// The lines that were dropped since the last line was written.
    dropped_lines: u64,
    shows_status: bool,
    /// Since when the writer has had work without a break.
    busy_since: Option<Instant>,
    /// When the `write` that is under way began.
    writing_since: Option<Instant>,
    /// When [`Outlet::finish`] first saw that a signal had come.
    signalled: Option<Instant>,
}

impl State {
    fn is_idle(&self) -> bool {
        self.queue.is_empty() && self.busy_since.is_none()
    }

    fn remove(&mut self, index: usize) -> Option<Message> {
        let message = self.queue.remove(index)?;

        self.sizes[message.kind as usize] -= message.size();
        Some(message)
    }

    /// Queues `new`, and drops the oldest messages of its kind until the rest fit.
    fn add(&mut self, new: Message) {
        while self.sizes[new.kind as usize] + new.size() > new.kind.limit() {
            let oldest = self.queue.iter().position(|old| old.kind == new.kind);
            let Some(old) = oldest.and_then(|index| self.remove(index)) else {
                break;
            };
            if old.kind == Kind::Lines {
                self.dropped_lines += old.bytes.split_inclusive(|&it| it == b'\n').count() as u64;
            }
            old.settle(Err(io::Error::other(
                "its reader is behind, so the oldest period was dropped",
            )));
        }
        self.sizes[new.kind as usize] += new.size();
        self.queue.push_back(new);
    }

    /// What must be written just before `message`.
    fn preface(&mut self, message: &Message) -> Vec<u8> {
        let is_status = message.kind == Kind::Status && !message.bytes.is_empty();
        let mut preface = Vec::new();

        if mem::replace(&mut self.shows_status, is_status) {
            preface.extend(ERASE_LINE);
        }
        if message.kind == Kind::Lines && self.dropped_lines > 0 {
            let lines = mem::take(&mut self.dropped_lines);
            let line =
                format!("ustack: lines dropped while standard error was not read: {lines}\n");
            preface.extend(line.bytes());
        }
        preface
    }
}

/// One `write`. It blocks even if another process has made the descriptor non-blocking.
fn write_some(to: BorrowedFd, bytes: &[u8]) -> io::Result<usize> {
    let mut room = libc::pollfd {
        fd: to.as_raw_fd(),
        events: libc::POLLOUT,
        revents: 0,
    };

    loop {
        // SAFETY: The pointer and the length are those of `bytes`.
        let error = match unsafe { libc::write(room.fd, bytes.as_ptr().cast(), bytes.len()) } {
            0 => return Err(ErrorKind::WriteZero.into()),
            size @ 1.. => return Ok(size as usize),
            _ => io::Error::last_os_error(),
        };
        if !matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) {
            return Err(error);
        }
        // SAFETY: The pointer is to one `pollfd`.
        unsafe { libc::poll(&mut room, 1, -1) };
    }
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    has_work: Condvar,
    is_idle: Condvar,
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Writes in small pieces, so that a slow reader can be told from one that has stalled.
    fn write(&self, to: BorrowedFd, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            self.lock().writing_since = Some(Instant::now());
            let written = write_some(to, &bytes[..bytes.len().min(libc::PIPE_BUF)]);
            self.lock().writing_since = None;
            bytes = &bytes[written?..];
        }
        Ok(())
    }

    /// Writes messages until the queue is empty, and gives the lock back.
    fn drain<'a>(&'a self, mut state: MutexGuard<'a, State>) -> MutexGuard<'a, State> {
        state.busy_since = Some(Instant::now());
        while let Some(message) = state.remove(0) {
            let preface = state.preface(&message);
            drop(state);

            let parts = [&preface, &message.bytes];
            let result = (parts.iter()).try_for_each(|part| self.write(message.to.as_fd(), part));
            message.settle(result);
            state = self.lock();
        }
        state.busy_since = None;
        self.is_idle.notify_all();
        state
    }

    /// Waits until all is written, or until `gives_up`.
    fn wait(&self, mut gives_up: impl FnMut(&mut State) -> bool) {
        let mut state = self.lock();

        while !state.is_idle() && !gives_up(&mut state) {
            let woken = self.is_idle.wait_timeout(state, PATIENCE / 4);
            state = woken.unwrap_or_else(PoisonError::into_inner).0;
        }
    }
}

pub struct Outlet {
    shared: Arc<Shared>,
    /// If no thread could be started, each sender writes for itself.
    has_thread: bool,
}

impl Outlet {
    pub fn start() -> Self {
        let shared = Arc::<Shared>::default();
        let theirs = shared.clone();
        let write_for_ever = move || {
            let mut state = theirs.lock();
            loop {
                let woken = (theirs.has_work).wait_while(state, |state| state.queue.is_empty());
                state = theirs.drain(woken.unwrap_or_else(PoisonError::into_inner));
            }
        };
        let thread = thread::Builder::new().name("ustack-write".into());

        Self {
            shared,
            has_thread: thread.spawn(write_for_ever).is_ok(),
        }
    }

    /// Queues `message`, and waits for it to be written unless the reader is behind.
    pub fn send(&self, message: Message) {
        let mut state = self.shared.lock();

        state.add(message);
        if !self.has_thread && state.busy_since.is_none() {
            state = self.shared.drain(state);
        }
        drop(state);
        self.shared.has_work.notify_one();
        (self.shared).wait(|state| state.busy_since.is_some_and(|it| it.elapsed() > PATIENCE));
    }

    /// Waits until all is written. That may be for ever, but is brief once `is_signalled`.
    pub fn finish(&self, is_signalled: impl Fn() -> bool) {
        self.shared.wait(|state| {
            is_signalled() && {
                let signalled = *state.signalled.get_or_insert_with(Instant::now);
                let stall = state.writing_since.map(|it| it.max(signalled).elapsed());

                stall > Some(LONGEST_STALL) || signalled.elapsed() > LONGEST_FINISH
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::os::unix::net::UnixStream;

    use super::*;

    /// An outlet whose socket is full, and the end that nobody has read yet.
    struct Stalled {
        outlet: Outlet,
        ours: Arc<UnixStream>,
        theirs: UnixStream,
    }

    impl Stalled {
        fn new(is_blocking: bool) -> Self {
            let (mut ours, theirs) = UnixStream::pair().unwrap();

            ours.set_nonblocking(true).unwrap();
            while ours.write(&[0; 4096]).is_ok() {}
            ours.set_nonblocking(!is_blocking).unwrap();
            Self {
                outlet: Outlet::start(),
                ours: ours.into(),
                theirs,
            }
        }

        fn send(&self, kind: Kind, text: &str) -> mpsc::Receiver<io::Result<()>> {
            let (receipt, result) = mpsc::channel();

            self.outlet.send(Message {
                kind,
                to: self.ours.clone(),
                bytes: text.into(),
                receipt: Some(receipt),
            });
            result
        }

        /// Lets the reader go on, and gives all that it gets.
        fn resume(mut self) -> String {
            let mut text = String::new();

            drop(self.ours);
            self.theirs.read_to_string(&mut text).unwrap();
            text.trim_start_matches('\0').into()
        }
    }

    #[test]
    fn the_oldest_lines_are_dropped_and_counted_in_their_place() {
        for is_blocking in [true, false] {
            let stalled = Stalled::new(is_blocking);
            for pair in 0..10_000 {
                stalled.send(Kind::Lines, &format!("{}\n{}\n", 2 * pair, 2 * pair + 1));
            }

            let (text, mut next) = (stalled.resume(), 0);
            for line in text.lines() {
                match line.rsplit_once("not read: ") {
                    Some((_, dropped)) => next += dropped.parse::<u32>().unwrap(),
                    None => {
                        assert_eq!(line, next.to_string());
                        next += 1;
                    }
                }
            }
            assert_eq!(next, 20_000);
            assert!(text.lines().count() < 10_000 && text.ends_with("\n19999\n"));
        }
    }

    #[test]
    fn kinds_keep_their_order_and_only_the_last_status_is_shown() {
        let stalled = Stalled::new(true);

        stalled.send(Kind::Lines, "first\n");
        stalled.send(Kind::Status, "old");
        stalled.send(Kind::Profile, "report\n");
        stalled.send(Kind::Status, "new");
        stalled.send(Kind::Lines, "summary\n");
        assert_eq!(stalled.resume(), "first\nreport\nnew\r\x1b[2Ksummary\n");
    }

    #[test]
    fn a_profile_is_written_whole_or_reported_as_dropped() {
        let stalled = Stalled::new(true);
        let profiles = ["a", "b", "c", "d"].map(|letter| letter.repeat(6 << 20));
        let results = (profiles.each_ref()).map(|it| stalled.send(Kind::Profile, it));

        assert!(stalled.resume() == [0, 2, 3].map(|it| &*profiles[it]).concat());
        assert_eq!(
            results.map(|it| it.recv().unwrap().is_ok()),
            [true, false, true, true]
        );
    }
}
