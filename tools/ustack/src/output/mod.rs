// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Writing a profile.

mod file;
mod flame_graph;
mod folded;
mod pprof;
mod report;

use std::env;
use std::io::{self, BufWriter, ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{anyhow, Context, Error, Result};

use crate::profile::Profile;
use crate::text;
use file::Destination;

type Writer = fn(&Profile, &mut dyn Write) -> io::Result<()>;

#[derive(Clone, Copy)]
struct Format {
    extension: &'static str,
    writer: Writer,
}

const FOLDED: Format = Format::new(".folded", folded::write);
const FORMATS: [Format; 3] = [
    Format::new(".svg", flame_graph::write),
    FOLDED,
    Format::new(".pb.gz", pprof::write),
];

/// Where a recording goes that cannot go where it should, after `$TMPDIR`.
const SPARE_FOLDERS: [&str; 4] = ["/var/tmp", "/tmp", ".", "/dev/shm"];

impl Format {
    const fn new(extension: &'static str, writer: Writer) -> Self {
        Self { extension, writer }
    }

    fn encode(self, profile: &Profile) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();

        (self.writer)(profile, &mut bytes)?;
        Ok(bytes)
    }

    /// Saves the profile under a new name, in the first folder that takes it.
    fn save_elsewhere(self, profile: &Profile) -> Option<PathBuf> {
        let bytes = self.encode(profile).ok()?;
        let save = |folder: PathBuf| {
            let mut name = tempfile::Builder::new();
            let new = name.prefix("ustack-").suffix(self.extension);
            let new = new.tempfile_in(folder).ok()?;

            file::write_and_sync(new.as_file(), &bytes).ok()?;
            new.into_temp_path().keep().ok()
        };

        let mut folders = [env::temp_dir()]
            .into_iter()
            .chain(SPARE_FOLDERS.map(PathBuf::from));
        folders.find_map(save)
    }
}

fn to_stdout(writer: Writer, profile: &Profile) -> io::Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());

    writer(profile, &mut out)?;
    out.flush()
}

/// Keeps a profile that `error` has stopped, and adds to the error where it is.
fn rescue(profile: &Profile, format: Format, error: &Error) -> Error {
    let error = text::one_line(error);
    let saved = format.save_elsewhere(profile);

    match saved.or_else(|| FOLDED.save_elsewhere(profile)) {
        Some(path) => anyhow!("{error}; the recording is in {}", text::path(&path)),
        None if to_stdout(folded::write, profile).is_ok() => {
            anyhow!("{error}; the recording is on standard output, as folded stacks")
        }
        None => anyhow!("{error}; nowhere else takes the recording either"),
    }
}

/// A file that could be written when it was opened.
pub struct Output {
    path: PathBuf,
    destination: Destination,
    format: Format,
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", text::path(path))
}

impl Output {
    pub fn open(path: &Path) -> Result<Self> {
        let name = path.as_os_str().as_bytes().to_ascii_lowercase();
        let format = FORMATS
            .into_iter()
            .find(|format| name.ends_with(format.extension.as_bytes()))
            .with_context(|| format!("{} must end in .svg, .folded or .pb.gz", text::path(path)))?;

        Ok(Self {
            destination: Destination::open(path).with_context(|| cannot_write(path))?,
            path: path.into(),
            format,
        })
    }

    /// Writes the whole profile, or else leaves the file alone and saves it elsewhere.
    pub fn write(self, profile: &Profile) -> Result<()> {
        self.format
            .encode(profile)
            .and_then(|bytes| self.destination.write(&bytes))
            .with_context(|| cannot_write(&self.path))
            .map_err(|error| rescue(profile, self.format, &error))
    }
}

/// Prints the heaviest stacks, or else saves the profile. A reader may stop when it has enough.
pub fn print(profile: &Profile) -> Result<()> {
    match to_stdout(report::write, profile) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            let error = Error::new(error).context("cannot write to standard output");
            Err(rescue(profile, FOLDED, &error))
        }
        result => Ok(result?),
    }
}
