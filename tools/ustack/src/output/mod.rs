// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Writing and sending profiles.

mod file;
mod series;

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{fs, mem};

use anyhow::{anyhow, Context, Error, Result};
use ustack_formats::{Endpoint, Format, Pusher, FOLDED, REPORT};

use crate::streams::Stream;
use file::Destination;
use series::{LocalTime, Series};
use ustack_profile::text;
use ustack_profile::{Detail, Profile};

/// Saves the profile under a new name in `$TMPDIR`.
fn save_elsewhere(format: Format, profile: &Profile) -> Option<PathBuf> {
    let bytes = format.encode(profile).ok()?;
    let mut name = tempfile::Builder::new();
    let new = name
        .prefix("ustack-")
        .suffix(format.extension)
        .tempfile()
        .ok()?;

    file::write_and_sync(new.as_file(), &bytes).ok()?;
    new.into_temp_path().keep().ok()
}

/// Prints folded stacks, waits for the reader, and tells whether that has worked.
fn print_folded(profile: &Profile) -> bool {
    let mut stdout = Stream::new(io::stdout());

    FOLDED.encode(profile).is_ok_and(|bytes| {
        stdout.send(bytes);
        stdout.finish().iter().all(Result::is_ok)
    })
}

/// Keeps a profile that `error` has stopped, and adds to the error where it is.
fn rescue(profile: &Profile, format: Format, error: &Error) -> Error {
    let error = text::one_line(error);

    match save_elsewhere(format, profile) {
        Some(path) => anyhow!("{error}; the recording is in {}", text::path(&path)),
        None if print_folded(profile) => {
            anyhow!("{error}; the recording is on standard output, as folded stacks")
        }
        None => anyhow!("{error}; nowhere else takes the recording either"),
    }
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", text::path(path))
}

/// The file of a period that begins at `start`. Folders whose names have fields are made.
fn name_at(pattern: &Path, start: SystemTime) -> Result<PathBuf> {
    let path = series::expand(pattern, start).with_context(|| cannot_write(pattern))?;

    if let Some(folder) = path.parent().filter(|&it| Some(it) != pattern.parent()) {
        fs::create_dir_all(folder).with_context(|| cannot_write(&path))?;
    }
    Ok(path)
}

/// The name of the file that a profile was written to, unless that was standard output.
type Written = Result<Option<PathBuf>>;

fn written(path: Option<&Path>, result: io::Result<()>) -> Written {
    let what = || path.map_or("cannot write to standard output".into(), cannot_write);

    result.with_context(what).map(|()| path.map(PathBuf::from))
}

enum Place {
    /// A pipe or a device, or without a path standard output. It takes each period in turn.
    Stream(Option<PathBuf>, Stream),
    /// The one file of a recording.
    File(PathBuf, Destination),
    /// A file for each period, by a pattern.
    Series(Series),
}

/// One place for profiles, which could be written when it was opened.
struct Output {
    format: Format,
    place: Place,
    /// The results that have not been reported yet.
    results: Vec<Written>,
}

impl Output {
    fn new(format: Format, place: Place) -> Self {
        Self {
            format,
            place,
            results: Vec::new(),
        }
    }

    fn stdout(format: Format) -> Self {
        let place = Place::Stream(None, Stream::new(io::stdout()));

        Self::new(format, place)
    }

    fn open(given: &Path, has_periods: bool) -> Result<Self> {
        if given == Path::new("-") {
            return Ok(Self::stdout(FOLDED));
        }
        let format = Format::of(given)?;
        let path = match has_periods {
            true => name_at(given, SystemTime::now())?,
            false => given.into(),
        };

        let place = match Destination::open(&path).with_context(|| cannot_write(&path))? {
            Destination::Stream(file) => Place::Stream(Some(path), Stream::new(file)),
            _ if has_periods => Place::Series(Series::new(given, format.extension)),
            destination => Place::File(path, destination),
        };
        Ok(Self::new(format, place))
    }

    /// Writes the whole profile, or else leaves the file alone. For a stream it is only queued.
    fn write(&mut self, profile: &Profile) {
        let bytes = self.format.encode(profile);
        let result = match &mut self.place {
            Place::Stream(path, stream) => match bytes {
                Ok(bytes) => return stream.send(bytes),
                Err(error) => written(path.as_deref(), Err(error)),
            },
            Place::File(path, destination) => {
                written(Some(path), bytes.and_then(|it| destination.write(&it)))
            }
            Place::Series(series) => name_at(series.pattern(), profile.start).and_then(|name| {
                let path = series.next(&name, LocalTime::of(profile.start));
                let write =
                    |bytes: Vec<u8>| Destination::open_without_waiting(&path)?.write(&bytes);
                written(Some(&path), bytes.and_then(write))
            }),
        };

        self.results.push(result);
    }

    /// What has become of profiles since the last call. If `is_over`, it waits for a stream.
    fn take_results(&mut self, is_over: bool) -> Vec<Written> {
        if let Place::Stream(path, stream) = &mut self.place {
            let results = match is_over {
                true => stream.finish(),
                false => stream.results(),
            };
            let results = results.into_iter().map(|it| written(path.as_deref(), it));
            self.results.extend(results);
        }
        mem::take(&mut self.results)
    }
}

/// A profile, and the lines that tell how good it is.
pub struct Finished {
    pub profile: Profile,
    pub summary: Vec<String>,
}

/// Everywhere that a recording goes. A failure of one does not keep it from the others.
pub struct Outputs {
    outputs: Vec<Output>,
    pusher: Option<Pusher>,
    has_periods: bool,
    has_failed: bool,
}

impl Outputs {
    /// With nowhere else to go, a profile's heaviest stacks are printed.
    pub fn open(paths: &[PathBuf], push: Option<&Endpoint>, has_periods: bool) -> Result<Self> {
        let each = paths.iter().map(|path| Output::open(path, has_periods));
        let mut outputs = each.collect::<Result<Vec<_>>>()?;

        if outputs.is_empty() && push.is_none() {
            outputs.push(Output::stdout(REPORT));
        }
        Ok(Self {
            outputs,
            pusher: push.map(Pusher::start).transpose()?,
            has_periods,
            has_failed: false,
        })
    }

    /// What the recording must keep for them.
    pub fn detail(&self) -> Detail {
        let files = self.outputs.iter().map(|output| output.format.detail);
        let pushed = self.pusher.as_ref().map(|_| Detail::Origins);

        files.chain(pushed).max().unwrap_or_default()
    }

    /// Whether the last reader has gone.
    pub fn is_abandoned(&self) -> bool {
        self.outputs.is_empty() && self.pusher.is_none()
    }

    /// A line for each result so far. Outputs whose reader has gone are closed.
    ///
    /// `only` is the profile of a recording without periods, which is saved elsewhere on an error.
    fn results(&mut self, is_over: bool, only: Option<&Profile>) -> Vec<String> {
        let mut lines = Vec::new();

        self.outputs.retain_mut(|output| {
            for result in output.take_results(is_over) {
                let error = match result {
                    Ok(path) => {
                        lines.extend(path.map(|path| format!("wrote {}", text::path(&path))));
                        continue;
                    }
                    Err(error) => error,
                };
                let cause = error.downcast_ref::<io::Error>().map(io::Error::kind);
                let is_closed = cause == Some(ErrorKind::BrokenPipe);

                self.has_failed = true;
                lines.push(text::one_line(&match (&output.place, only) {
                    // A reader may stop when it has enough.
                    (Place::Stream(None, _), _) if is_closed => return false,
                    (Place::Stream(None, _), Some(profile)) => rescue(profile, FOLDED, &error),
                    (_, Some(profile)) => rescue(profile, output.format, &error),
                    // Saving every period elsewhere would only fill another disk.
                    (_, None) => error,
                }));
                if is_closed && !matches!(output.place, Place::Series(..)) {
                    return false;
                }
            }
            true
        });
        lines
    }

    /// Writes and queues a profile, and says how that went. A period never waits for a reader.
    pub fn write(&mut self, finished: Finished) {
        let Finished { profile, summary } = finished;
        let only = (!self.has_periods).then_some(&profile);

        self.outputs.iter_mut().for_each(|it| it.write(&profile));
        let backlog = self.pusher.as_ref().and_then(|it| it.push(&profile));
        let results = self.results(only.is_some(), only);

        let lines = summary.iter().chain(&results).chain(&backlog);
        lines.for_each(|line| log::warn!("{line}"));
    }

    /// Tells whether every profile got everywhere. If not, that has been said.
    pub fn close(mut self) -> bool {
        let is_pushed = self.pusher.take().is_none_or(Pusher::close);

        self.results(true, None)
            .iter()
            .for_each(|line| log::warn!("{line}"));
        is_pushed && !self.has_failed
    }
}
