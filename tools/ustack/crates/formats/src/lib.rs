// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Writes a [`Profile`] in each of ustack's formats, and pushes it to an OTLP server.
//!
//! A format is one file here, and one line in `FORMATS`.

mod flame_graph;
mod folded;
mod functions;
mod labels;
mod otlp;
mod pprof;
mod push;
mod report;
mod table;
mod timeline;

use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Context, Result};
use flate2::write::GzEncoder;
use flate2::Compression;
use ustack_profile::{text, Detail, Profile};

pub use push::{Endpoint, Pusher};

type Writer = fn(&Profile, &mut dyn Write) -> io::Result<()>;

#[derive(Clone, Copy)]
pub struct Format {
    pub extension: &'static str,
    writer: Writer,
    /// What a recording must keep for this format.
    pub detail: Detail,
}

pub const FOLDED: Format = Format::new(".folded", folded::write, Detail::Sums);
/// The heaviest functions and stacks, for a terminal.
pub const REPORT: Format = Format::new(".txt", report::write, Detail::Sums);
/// The formats of files.
const FORMATS: &[Format] = &[
    Format::new(".svg", flame_graph::write, Detail::Sums),
    FOLDED,
    Format::new(".pb.gz", pprof::write, Detail::Origins),
    Format::new(".json.gz", timeline::write, Detail::Moments),
];

/// A higher level would be a sixth of what a period costs.
fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    let written = encoder.write_all(bytes).and_then(|()| encoder.finish());

    written.expect("writing to memory cannot fail")
}

/// The extensions of all formats, as a list in a sentence.
pub fn extensions() -> String {
    text::alternatives(FORMATS.iter().map(|format| format.extension))
}

impl Format {
    const fn new(extension: &'static str, writer: Writer, detail: Detail) -> Self {
        Self {
            extension,
            writer,
            detail,
        }
    }

    /// The format that a file's name asks for.
    pub fn of(path: &Path) -> Result<Self> {
        let name = path.as_os_str().as_bytes().to_ascii_lowercase();
        let fits = |format: &&Self| name.ends_with(format.extension.as_bytes());

        (FORMATS.iter().find(fits).copied())
            .with_context(|| format!("{} must end in {}", text::path(path), extensions()))
    }

    pub fn encode(self, profile: &Profile) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();

        (self.writer)(profile, &mut bytes)?;
        Ok(bytes)
    }
}
