// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `--push`. A thread of its own talks to the server, so that recording never waits for it.

mod endpoint;
mod queue;
mod request;
mod settings;

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use std::{mem, ptr, thread};

use anyhow::{Context, Result};

use super::{gzip, otlp};
pub use endpoint::Endpoint;
use queue::Queue;
use request::{Client, Outcome};
use settings::Settings;
use ustack_profile::text::count;
use ustack_profile::Profile;

/// The pause after a failure doubles from the first of these to the second.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// A server cannot stop the pushing for longer than this with one `Retry-After`.
const LONGEST_DELAY: Duration = Duration::from_secs(3600);

#[derive(Default)]
struct State {
    queue: Queue,
    /// The recording is over, so what is left is tried without further ado.
    is_closing: bool,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits until `is_ready`, for at most `timeout`.
    fn wait(&self, timeout: Duration, is_ready: impl Fn(&State) -> bool) -> MutexGuard<'_, State> {
        let woken = self
            .changed
            .wait_timeout_while(self.lock(), timeout, |state| !is_ready(state));

        woken.unwrap_or_else(PoisonError::into_inner).0
    }
}

/// A signal would break off a request, and is for the main thread anyway.
fn block_signals() {
    // SAFETY: The set is filled in before it is used.
    unsafe {
        let mut all = mem::zeroed();
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_BLOCK, &all, ptr::null_mut());
    }
}

/// Sends the profiles in order, until the tool exits.
fn send_all(client: &Client, shared: &Shared) {
    let mut pause = FIRST_PAUSE;
    let mut last_news = None;

    block_signals();
    loop {
        let has_work = |state: &State| state.queue.unsent() > 0;
        let Some(body) = shared.wait(LONGEST_DELAY, has_work).queue.take() else {
            continue;
        };
        let outcome = client.send(&body);

        // A trouble that lasts is told once. The counts go on.
        let news = match &outcome {
            Outcome::Taken(warning) => warning.clone(),
            Outcome::PartlyTaken(why) => Some(why.clone()),
            Outcome::Refused(why) => Some(format!("refused: {why}")),
            Outcome::Later(why, _) => Some(format!("{why}; trying again")),
        };
        if let Some(news) = news.as_ref().filter(|_| news != last_news) {
            log::warn!("push: {news}");
        }
        last_news = news;

        let mut state = shared.lock();
        let was_closing = state.is_closing;
        let queue = &mut state.queue;
        queue.is_sending = false;
        match outcome {
            Outcome::Taken(_) => queue.counts.taken += 1,
            Outcome::PartlyTaken(_) => queue.counts.partly_taken += 1,
            Outcome::Refused(_) => queue.counts.refused += 1,
            Outcome::Later(..) => queue.put_back(body),
        }
        drop(state);
        shared.changed.notify_all();

        if let Outcome::Later(_, delay) = outcome {
            // The jitter keeps a fleet from coming back all at once.
            let until = Instant::now() + pause.mul_f64(0.5 + fastrand::f64() / 2.0);
            thread::sleep(delay.min(LONGEST_DELAY));
            let left = until.saturating_duration_since(Instant::now());
            let is_closing = shared
                .wait(left, |it| it.is_closing != was_closing)
                .is_closing;
            pause = match is_closing == was_closing {
                true => LONGEST_PAUSE.min(2 * pause),
                false => FIRST_PAUSE,
            };
        } else {
            pause = FIRST_PAUSE;
        }
    }
}

pub struct Pusher {
    endpoint: Endpoint,
    settings: Settings,
    shared: Arc<Shared>,
}

impl Pusher {
    /// Checks the settings. Nothing is sent before the first profile.
    pub fn start(endpoint: &Endpoint) -> Result<Self> {
        let settings = Settings::from_environment()?;
        let client = Client::new(endpoint, &settings)?;
        let shared = Arc::<Shared>::default();
        let theirs = shared.clone();

        thread::Builder::new()
            .name("ustack-push".into())
            .spawn(move || send_all(&client, &theirs))
            .context("cannot start a thread")?;
        Ok(Self {
            endpoint: endpoint.clone(),
            settings,
            shared,
        })
    }

    /// How many profiles have arrived so far, and whether all have.
    fn account(&self, queue: &Queue, unsent: &str) -> (String, bool) {
        let counts = queue.counts;
        let troubles = [
            (counts.partly_taken, "partly rejected"),
            (counts.refused, "refused"),
            (counts.overflowed, "dropped from a full queue"),
            (queue.unsent(), unsent),
        ];
        let taken = count(counts.taken, "profile");
        let mut line = format!("pushed {taken} to {}", self.endpoint);

        for (number, what) in troubles.iter().filter(|trouble| trouble.0 > 0) {
            line += &format!(", {number} {what}");
        }
        (line, troubles.iter().all(|trouble| trouble.0 == 0))
    }

    /// Queues a profile. If earlier ones have not all arrived, gives a line that says so.
    pub fn push(&self, profile: &Profile) -> Option<String> {
        let mut body = otlp::encode(profile, &self.settings.resource);
        if self.settings.gzip {
            body = gzip(&body);
        }
        body.shrink_to_fit();

        let mut state = self.shared.lock();
        let (line, is_well) = self.account(&state.queue, "waiting");
        state.queue.add(body);
        drop(state);
        self.shared.changed.notify_all();
        (!is_well).then(|| format!("so far {line}"))
    }

    /// Gives the queue one timeout to empty, and tells whether every profile has arrived.
    pub fn close(self) -> bool {
        self.shared.lock().is_closing = true;
        self.shared.changed.notify_all();

        let is_empty = |state: &State| state.queue.unsent() == 0;
        let state = self.shared.wait(self.settings.timeout, is_empty);
        let (line, is_well) = self.account(&state.queue, "dropped at the end");
        log::warn!("{line}");
        is_well
    }
}
