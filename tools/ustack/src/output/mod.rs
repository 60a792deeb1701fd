// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Writing a profile.

mod flame_graph;
mod folded;
mod pprof;
mod report;

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::profile::Profile;
use crate::text;

type Writer = fn(&Profile, &mut dyn Write) -> io::Result<()>;

const FORMATS: [(&str, Writer); 3] = [
    (".svg", flame_graph::write),
    (".folded", folded::write),
    (".pb.gz", pprof::write),
];

/// A file that is known to be writable. Until it is written, what was there stays.
pub struct Output {
    path: PathBuf,
    file: File,
    writer: Writer,
    is_ours_and_empty: bool,
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", text::path(path))
}

impl Output {
    pub fn open(path: &Path) -> Result<Self> {
        let name = path.as_os_str().as_bytes().to_ascii_lowercase();
        let &(_, writer) = FORMATS
            .iter()
            .find(|(extension, _)| name.ends_with(extension.as_bytes()))
            .with_context(|| format!("{} must end in .svg, .folded or .pb.gz", text::path(path)))?;
        let is_ours_and_empty = path.symlink_metadata().is_err();
        let mut options = File::options();
        let file = options.write(true).create(true).truncate(false).open(path);

        Ok(Self {
            file: file.with_context(|| cannot_write(path))?,
            path: path.into(),
            writer,
            is_ours_and_empty,
        })
    }

    fn replace(&self, profile: &Profile) -> io::Result<()> {
        if self.file.metadata()?.is_file() {
            self.file.set_len(0)?;
        }
        let mut out = BufWriter::new(&self.file);
        (self.writer)(profile, &mut out)?;
        out.flush()
    }

    pub fn write(mut self, profile: &Profile) -> Result<()> {
        self.replace(profile)
            .with_context(|| cannot_write(&self.path))?;
        self.is_ours_and_empty = false;
        Ok(())
    }
}

impl Drop for Output {
    fn drop(&mut self) {
        if self.is_ours_and_empty {
            let _ = fs::remove_file(&self.path);
        }
    }
}

/// Prints the heaviest stacks.
pub fn print(profile: &Profile) -> io::Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());

    report::write(profile, &mut out)?;
    out.flush()
}
