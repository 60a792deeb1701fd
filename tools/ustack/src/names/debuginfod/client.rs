// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Downloading debug files, a few at a time and against a deadline.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Read, Seek};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError, TryRecvError};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{bail, ensure, Result};
use indicatif::ProgressBar;
use memmap2::Mmap;
use rustc_hash::FxHashMap;
use tempfile::NamedTempFile;

use super::{Settings, Wanted};
use crate::http;
use crate::names::mmap;
use crate::process::open_regular;
use crate::{streams, text};

const THREADS: usize = 4;
/// How long a server that is down, or a file that was asked for, is left alone.
const REST: Duration = Duration::from_secs(600);
const TICK: Duration = Duration::from_millis(100);

/// A file, or what to tell the user.
type Outcome = Result<(Wanted, Mmap), String>;

pub struct Client {
    settings: Settings,
    agent: ureq::Agent,
    /// The URLs of servers and of files that are not to be asked for, and since when.
    resting: Mutex<FxHashMap<String, Instant>>,
    /// The results of downloads that nobody waits for, while there are any.
    background: Mutex<Option<mpsc::Receiver<Outcome>>>,
}

/// A server's URL without the password that it may have.
fn shown(server: &str) -> String {
    text::printable(server.rsplit('@').next().unwrap_or(server).as_bytes())
}

/// Puts a copy of `file` at `path`, whole or not at all.
fn keep(mut file: &File, path: &Path) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder)?;
    let mut copy = NamedTempFile::new_in(folder)?;

    file.rewind()?;
    io::copy(&mut file, copy.as_file_mut())?;
    copy.persist(path)?;
    Ok(())
}

impl Client {
    pub fn new(settings: Settings) -> Arc<Self> {
        let timeout = Some(settings.timeout);
        let config = http::client(http::tls(http::system_roots()))
            .proxy(ureq::Proxy::try_from_env().filter(|_| settings.has_proxy))
            .http_status_as_error(false)
            .timeout_resolve(timeout)
            .timeout_connect(timeout)
            .timeout_send_request(timeout)
            .timeout_recv_response(timeout);

        Arc::new(Self {
            settings,
            agent: config.build().into(),
            resting: Mutex::default(),
            background: Mutex::default(),
        })
    }

    pub fn deadline(&self) -> Instant {
        Instant::now() + self.settings.max_time
    }

    fn cache_path(&self, wanted: &Wanted) -> Option<PathBuf> {
        let cache = self.settings.cache.as_ref()?;

        Some(cache.join(text::hex(&wanted.id)).join("debuginfo"))
    }

    pub fn cached(&self, wanted: &Wanted) -> Option<Mmap> {
        mmap::map(&open_regular(&self.cache_path(wanted)?, 0)?).filter(|bytes| wanted.is(bytes))
    }

    fn is_resting(&self, url: &str) -> bool {
        let resting = self.resting.lock().expect("no thread panics with it");

        resting.get(url).is_some_and(|since| since.elapsed() < REST)
    }

    fn rest(&self, url: &str) {
        let mut resting = self.resting.lock().expect("no thread panics with it");

        resting.retain(|_, since| since.elapsed() < REST);
        resting.insert(url.into(), Instant::now());
    }

    /// A file without a name, so that nothing is left of a download that does not finish.
    fn scratch_file(&self) -> io::Result<File> {
        let in_cache = self.settings.cache.as_ref().and_then(|cache| {
            let made = DirBuilder::new().recursive(true).mode(0o700).create(cache);
            made.and_then(|()| tempfile::tempfile_in(cache)).ok()
        });

        in_cache.map_or_else(|| tempfile::tempfile_in(env::temp_dir()), Ok)
    }

    /// The body of the answer, or nothing if the server does not have the file.
    fn request(&self, server: &str, url: &str, left: Duration) -> Result<Option<Box<dyn Read>>> {
        if let Some(path) = url.strip_prefix("file://") {
            return Ok(open_regular(path.as_ref(), 0).map(|file| Box::new(file) as _));
        }
        let mut request = self.agent.get(url);
        for (name, value) in &self.settings.headers {
            request = request.header(name, value);
        }
        let answer = request.config().timeout_global(Some(left)).build().call();

        match answer.inspect_err(|_| self.rest(server)) {
            Ok(it) if it.status() == 200 => Ok(Some(Box::new(it.into_body().into_reader()))),
            Ok(it) if it.status() == 404 => Ok(None),
            Ok(it) => bail!("it answered {}", it.status()),
            Err(ureq::Error::Timeout(_)) => bail!("no answer in time (see DEBUGINFOD_TIMEOUT)"),
            Err(ureq::Error::Io(error)) => Err(error.into()),
            Err(ureq::Error::BadUri(_)) => bail!("not a valid URL"),
            Err(error) => Err(error.into()),
        }
    }

    fn receive(&self, body: impl Read, wanted: &Wanted, bar: &ProgressBar) -> Result<Mmap> {
        let limit = self.settings.max_size;
        let mut file = self.scratch_file()?;

        let size = io::copy(&mut bar.wrap_read(body.take(limit + 1)), &mut file)?;
        ensure!(size <= limit, "a file is larger than DEBUGINFOD_MAXSIZE");
        let Some(bytes) = mmap::map(&file).filter(|bytes| wanted.is(bytes)) else {
            bail!("it sent something other than the file that was asked for");
        };
        // Without a cache, the file still serves this once.
        let _ = self.cache_path(wanted).map(|path| keep(&file, &path));
        Ok(bytes)
    }

    /// The servers that may have a file, each with the file's URL.
    fn places<'a>(&'a self, wanted: &'a Wanted) -> impl Iterator<Item = (&'a String, String)> {
        let url = |server| format!("{server}/buildid/{}/debuginfo", text::hex(&wanted.id));

        (self.settings.servers.iter())
            .map(move |server| (server, url(server)))
            .filter(|(server, url)| !self.is_resting(server) && !self.is_resting(url))
    }

    /// Asks each server in turn, until one gives the file.
    fn fetch(&self, wanted: &Wanted, deadline: Instant, bar: &ProgressBar) -> Vec<Outcome> {
        let mut outcomes = Vec::new();

        for (server, url) in self.places(wanted) {
            let Some(left) = deadline.checked_duration_since(Instant::now()) else {
                break;
            };
            let body = self.request(server, &url, left).transpose();
            let received = body.map(|body| self.receive(body?, wanted, bar));
            self.rest(&url);
            match received {
                Some(Ok(file)) => {
                    outcomes.push(Ok((wanted.clone(), file)));
                    break;
                }
                Some(Err(error)) if Instant::now() < deadline => {
                    outcomes.push(Err(format!(
                        "{}: {}",
                        shown(server),
                        text::one_line(&error)
                    )));
                }
                _ => {}
            }
        }
        outcomes
    }

    /// Starts the threads. The channel closes when they have finished.
    fn start(
        self: &Arc<Self>,
        queue: &Arc<Mutex<Vec<Wanted>>>,
        deadline: Instant,
        bar: &ProgressBar,
    ) -> mpsc::Receiver<Outcome> {
        let (sender, receiver) = mpsc::channel();

        for _ in 0..THREADS {
            let (client, queue) = (self.clone(), queue.clone());
            let (sender, bar) = (sender.clone(), bar.clone());
            let _ = thread::Builder::new().spawn(move || {
                while let Some(wanted) = queue.lock().ok().and_then(|mut queue| queue.pop()) {
                    for outcome in client.fetch(&wanted, deadline, &bar) {
                        let _ = sender.send(outcome);
                    }
                }
            });
        }
        receiver
    }

    /// Gives what has come since the last call, and starts on `files` unless others are under way.
    pub fn download_in_background(self: &Arc<Self>, mut files: Vec<Wanted>) -> Vec<Outcome> {
        let mut background = self.background.lock().expect("no thread panics with it");
        let mut outcomes = Vec::new();

        while let Some(receiver) = &*background {
            match receiver.try_recv() {
                Ok(outcome) => outcomes.push(outcome),
                Err(TryRecvError::Empty) => return outcomes,
                Err(TryRecvError::Disconnected) => *background = None,
            }
        }
        files.retain(|wanted| self.places(wanted).next().is_some());
        if !files.is_empty() {
            let queue = Arc::new(Mutex::new(files));
            *background = Some(self.start(&queue, self.deadline(), &ProgressBar::hidden()));
        }
        outcomes
    }

    /// Downloads files until all have come, the deadline has passed, or `is_interrupted`.
    pub fn download(
        self: &Arc<Self>,
        mut files: Vec<Wanted>,
        deadline: Instant,
        is_interrupted: impl Fn() -> bool,
    ) -> Vec<Outcome> {
        files.retain(|wanted| self.places(wanted).next().is_some());
        if files.is_empty() {
            return Vec::new();
        }
        let count = text::count(files.len() as u64, "debug file");
        let servers: Vec<_> = self.settings.servers.iter().map(|it| shown(it)).collect();
        text::say(&format!("asking {} for {count}", servers.join(", ")));
        let bar = streams::status_line("{spinner} {bytes} in {elapsed}; Ctrl-C gives up");

        let queue = Arc::new(Mutex::new(files));
        let receiver = self.start(&queue, deadline, &bar);
        let mut outcomes = Vec::new();
        loop {
            let next = receiver.recv_timeout(TICK);
            let is_done = matches!(next, Err(RecvTimeoutError::Disconnected));
            outcomes.extend(next);
            bar.tick();

            if Instant::now() >= deadline {
                let seconds = self.settings.max_time.as_secs();
                outcomes.push(Err(format!(
                    "gave up after {seconds} s (see DEBUGINFOD_MAXTIME)"
                )));
            } else if is_interrupted() {
                outcomes.push(Err("interrupted".into()));
            } else if !is_done {
                continue;
            }
            break;
        }
        queue.lock().expect("no thread panics with it").clear();
        bar.finish_and_clear();
        outcomes
    }
}
