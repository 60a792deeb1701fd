// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Downloading debug files, a few at a time and each on a thread.

use std::collections::BTreeSet;
use std::fs::{self, DirBuilder, File};
use std::io::{self, Read, Seek};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::{Duration, Instant};
use std::{env, mem, thread};

use anyhow::{bail, ensure, Result};
use indicatif::ProgressBar;
use memmap2::Mmap;
use rustc_hash::FxHashMap;
use tempfile::NamedTempFile;

use super::{Settings, Wanted, STATUS_LINE};
use crate::mmap;
use ustack_http as http;
use ustack_process::open_regular;
use ustack_profile::text;

const THREADS: usize = 4;
/// How long a server that is down, or a file that was asked for, is left alone.
const REST: Duration = Duration::from_secs(600);
const TICK: Duration = Duration::from_millis(100);
/// How many files may wait in the background for a thread. A later period asks for the others.
const MAX_QUEUED: usize = 1024;

/// The downloads that have not ended, and what the others have left.
#[derive(Default)]
struct Downloads {
    /// The files that no thread has begun.
    queued: BTreeSet<Wanted>,
    running: BTreeSet<Wanted>,
    threads: usize,
    /// The files that the cache did not take, and when each was last wanted.
    uncached: FxHashMap<Wanted, (File, Instant)>,
    /// What the user has yet to be told.
    problems: BTreeSet<String>,
}

impl Downloads {
    fn is_pending(&self, wanted: &Wanted) -> bool {
        self.queued.contains(wanted) || self.running.contains(wanted)
    }
}

pub struct Client {
    settings: Settings,
    agent: ureq::Agent,
    /// The URLs of servers and of files that are not to be asked for, and since when.
    resting: Mutex<FxHashMap<String, Instant>>,
    downloads: Mutex<Downloads>,
    one_has_ended: Condvar,
    /// Counts the bytes that arrive. It is never drawn.
    received: ProgressBar,
}

fn gave_up(after: Duration) -> String {
    format!(
        "gave up after {} s (see DEBUGINFOD_MAXTIME)",
        after.as_secs()
    )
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
            .timeout_global(Some(settings.max_download))
            .timeout_resolve(timeout)
            .timeout_connect(timeout)
            .timeout_send_request(timeout)
            .timeout_recv_response(timeout);

        Arc::new(Self {
            settings,
            agent: config.build().into(),
            resting: Mutex::default(),
            downloads: Mutex::default(),
            one_has_ended: Condvar::new(),
            received: ProgressBar::hidden(),
        })
    }

    pub fn deadline(&self) -> Instant {
        Instant::now() + self.settings.max_wait
    }

    fn downloads(&self) -> MutexGuard<'_, Downloads> {
        self.downloads.lock().expect("no thread panics with it")
    }

    fn cache_path(&self, wanted: &Wanted) -> Option<PathBuf> {
        let cache = self.settings.cache.as_ref()?;

        Some(cache.join(text::hex(&wanted.id)).join("debuginfo"))
    }

    /// A file that has been downloaded, now or earlier.
    pub fn cached(&self, wanted: &Wanted) -> Option<Mmap> {
        if let Some((file, last_wanted)) = self.downloads().uncached.get_mut(wanted) {
            *last_wanted = Instant::now();
            return mmap::map(file);
        }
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
    fn request(&self, server: &str, url: &str) -> Result<Option<Box<dyn Read>>> {
        if let Some(path) = url.strip_prefix("file://") {
            return Ok(open_regular(path.as_ref(), 0).map(|file| Box::new(file) as _));
        }
        let mut request = self.agent.get(url);
        for (name, value) in &self.settings.headers {
            request = request.header(name, value);
        }

        match request.call().inspect_err(|_| self.rest(server)) {
            Ok(it) if it.status() == 200 => Ok(Some(Box::new(it.into_body().into_reader()))),
            Ok(it) if it.status() == 404 => Ok(None),
            Ok(it) => bail!("it answered {}", it.status()),
            Err(ureq::Error::Timeout(_)) => bail!("no answer in time (see DEBUGINFOD_TIMEOUT)"),
            Err(ureq::Error::Io(error)) => Err(error.into()),
            Err(ureq::Error::BadUri(_)) => bail!("not a valid URL"),
            Err(error) => Err(error.into()),
        }
    }

    /// Checks the file in `body`, and keeps it for [`Self::cached`].
    fn receive(&self, body: impl Read, wanted: &Wanted) -> Result<()> {
        let limit = self.settings.max_size;
        let mut file = self.scratch_file()?;

        let size = io::copy(
            &mut self.received.wrap_read(body.take(limit + 1)),
            &mut file,
        )?;
        ensure!(size <= limit, "a file is larger than DEBUGINFOD_MAXSIZE");
        ensure!(
            mmap::map(&file).is_some_and(|bytes| wanted.is(&bytes)),
            "it sent something other than the file that was asked for"
        );
        if (self.cache_path(wanted)).is_none_or(|path| keep(&file, &path).is_err()) {
            (self.downloads().uncached).insert(wanted.clone(), (file, Instant::now()));
        }
        Ok(())
    }

    /// The servers that may have a file, each with the file's URL.
    fn places<'a>(&'a self, wanted: &'a Wanted) -> impl Iterator<Item = (&'a String, String)> {
        let url = |server| format!("{server}/buildid/{}/debuginfo", text::hex(&wanted.id));

        (self.settings.servers.iter())
            .map(move |server| (server, url(server)))
            .filter(|(server, url)| !self.is_resting(server) && !self.is_resting(url))
    }

    /// Asks each server in turn, until one gives the file.
    fn fetch(&self, wanted: &Wanted) {
        for (server, url) in self.places(wanted) {
            let (start, limit) = (Instant::now(), self.settings.max_download);
            let body = self.request(server, &url).transpose();
            let received = body.map(|body| self.receive(body?, wanted));
            self.rest(&url);

            let problem = match received {
                None => continue,
                Some(Ok(())) => break,
                Some(Err(_)) if start.elapsed() >= limit => gave_up(limit),
                Some(Err(error)) => text::one_line(&error),
            };
            (self.downloads().problems).insert(format!("{}: {problem}", shown(server)));
        }
    }

    /// The work of one thread, which ends when the queue is empty.
    fn fetch_queued(&self) {
        let mut downloads = self.downloads();

        while let Some(wanted) = downloads.queued.pop_first() {
            downloads.running.insert(wanted.clone());
            drop(downloads);
            self.fetch(&wanted);
            downloads = self.downloads();
            downloads.running.remove(&wanted);
            self.one_has_ended.notify_all();
        }
        downloads.threads -= 1;
    }

    /// Queues up to `most` of `files`, if a server may have them and they are not under way.
    fn start(self: &Arc<Self>, downloads: &mut Downloads, files: &[Wanted], most: usize) {
        let is_new = |it: &&Wanted| !downloads.is_pending(it) && self.places(it).next().is_some();
        let new = Vec::from_iter(files.iter().filter(is_new).take(most).cloned());
        downloads.queued.extend(new);

        while downloads.threads < THREADS.min(downloads.queued.len() + downloads.running.len()) {
            let client = self.clone();
            match thread::Builder::new().spawn(move || client.fetch_queued()) {
                Ok(_) => downloads.threads += 1,
                Err(_) if downloads.threads > 0 => break,
                Err(_) => {
                    downloads.queued.clear();
                    downloads.problems.insert("cannot start a thread".into());
                }
            }
        }
    }

    /// Closes the files outside the cache that have not been wanted for a while.
    pub fn close_unused(&self) {
        (self.downloads().uncached).retain(|_, (_, last_wanted)| last_wanted.elapsed() < REST);
    }

    /// Starts on `files` without waiting. Gives what the user should hear of earlier downloads.
    pub fn download_in_background(self: &Arc<Self>, files: &[Wanted]) -> BTreeSet<String> {
        let mut downloads = self.downloads();
        let late = files.iter().filter(|it| downloads.is_pending(it)).count();
        let room = MAX_QUEUED.saturating_sub(downloads.queued.len());

        if late > 0 {
            let files = text::count(late as u64, "debug file");
            (downloads.problems).insert(format!("still downloading {files}"));
        }
        self.start(&mut downloads, files, room);
        mem::take(&mut downloads.problems)
    }

    /// Waits until `files` have come, the deadline has passed, or `is_interrupted`.
    ///
    /// A download that is under way in the background goes on. Gives what went wrong.
    pub fn download(
        self: &Arc<Self>,
        files: &[Wanted],
        deadline: Instant,
        is_interrupted: impl Fn() -> bool,
    ) -> BTreeSet<String> {
        let pending = |all: &Downloads| files.iter().filter(|it| all.is_pending(it)).count();
        let mut downloads = self.downloads();
        downloads.queued.clear();
        self.start(&mut downloads, files, usize::MAX);
        if pending(&downloads) == 0 {
            return mem::take(&mut downloads.problems);
        }

        let count = text::count(pending(&downloads) as u64, "debug file");
        let servers: Vec<_> = self.settings.servers.iter().map(|it| shown(it)).collect();
        log::warn!("asking {} for {count}", servers.join(", "));
        let bar = STATUS_LINE.get().map_or_else(ProgressBar::hidden, |new| {
            new("{spinner} {bytes} in {elapsed}; Ctrl-C gives up")
        });
        self.received.set_position(0);

        while pending(&downloads) > 0 {
            if Instant::now() >= deadline {
                downloads.problems.insert(gave_up(self.settings.max_wait));
                break;
            } else if is_interrupted() {
                downloads.problems.insert("interrupted".into());
                break;
            }
            bar.set_position(self.received.position());
            let woken = self.one_has_ended.wait_timeout(downloads, TICK);
            downloads = woken.expect("no thread panics with it").0;
        }
        downloads.queued.clear();
        bar.finish_and_clear();
        mem::take(&mut downloads.problems)
    }
}
