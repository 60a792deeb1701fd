// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Debug files from the servers of `$DEBUGINFOD_URLS`, through the cache that gdb and perf use.

mod client;
mod settings;

use std::collections::BTreeSet;
use std::env;
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, OnceLock};

use indicatif::ProgressBar;
use memmap2::Mmap;
use object::{Object, ObjectSection};
use rustc_hash::FxHashMap;

use super::elf::Elf;
pub use client::Client;
pub use settings::Settings;

static CLIENT: LazyLock<Option<Arc<Client>>> =
    LazyLock::new(|| Settings::read(|name| env::var_os(name)).map(Client::new));
static IN_BACKGROUND: AtomicBool = AtomicBool::new(false);
static INTERRUPTED: AtomicBool = AtomicBool::new(false);

/// Makes a status line from a template of indicatif. Without it, downloads show no progress.
pub static STATUS_LINE: OnceLock<fn(&str) -> ProgressBar> = OnceLock::new();

/// Whether any server is named.
pub fn is_enabled() -> bool {
    CLIENT.is_some()
}

/// With `true`, nothing waits for a download. Its file serves from the next time that it is wanted.
pub fn use_background(wanted: bool) {
    IN_BACKGROUND.store(wanted, Relaxed);
}

/// Ends the wait for downloads, if there is one. A signal handler may call this.
pub fn interrupt() {
    INTERRUPTED.store(true, Relaxed);
}

/// A file to ask for, and how to know it.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Wanted {
    id: Vec<u8>,
    pub is_supplement: bool,
    /// The address and the size of `.text`, which a debug file has in common with its binary.
    text: Option<(u64, u64)>,
}

fn text_of(elf: &Elf) -> Option<(u64, u64)> {
    let text = elf.0.section_by_name(".text")?;

    Some((text.address(), text.size()))
}

impl Wanted {
    fn new(id: &[u8], is_supplement: bool, text: Option<(u64, u64)>) -> Option<Self> {
        (1..=64).contains(&id.len()).then(|| Self {
            id: id.into(),
            is_supplement,
            text,
        })
    }

    pub fn debug_file_of(binary: &Elf) -> Option<Self> {
        Self::new(binary.build_id()?, false, text_of(binary))
    }

    pub fn supplement_of(with_dwarf: &Elf) -> Option<Self> {
        Self::new(with_dwarf.supplement_link()?.1, true, None)
    }

    fn is(&self, bytes: &[u8]) -> bool {
        Elf::parse(bytes).is_some_and(|elf| {
            let has_names = elf.has_dwarf() || elf.0.symbol_table().is_some();
            let fits = self.text.is_none() || text_of(&elf) == self.text;

            elf.supplement_id() == Some(&self.id) && (self.is_supplement || (has_names && fits))
        })
    }
}

/// The files that servers have given, now or earlier.
#[derive(Default)]
pub struct Fetched {
    files: FxHashMap<Wanted, Rc<Mmap>>,
    /// What went wrong, for the user.
    pub problems: BTreeSet<String>,
}

impl Fetched {
    /// Fetches what `wanted` lists, given the files so far. Without servers, that is never asked.
    pub fn all(wanted: impl FnMut(&Self) -> BTreeSet<Wanted>) -> Self {
        let fetch = |client| Self::from_client(client, !IN_BACKGROUND.load(Relaxed), wanted);

        CLIENT.as_ref().map(fetch).unwrap_or_default()
    }

    pub fn from_client(
        client: &Arc<Client>,
        may_wait: bool,
        mut wanted: impl FnMut(&Self) -> BTreeSet<Wanted>,
    ) -> Self {
        let (mut fetched, mut asked) = (Self::default(), BTreeSet::new());
        let deadline = client.deadline();

        INTERRUPTED.store(false, Relaxed);
        // Only a debug file tells which supplement it needs.
        for _ in ["debug files", "supplements"] {
            let mut missing = Vec::from_iter(wanted(&fetched));
            missing.retain(|it| asked.insert(it.clone()) && !fetched.take_from(client, it));
            fetched.problems.extend(match may_wait {
                true => client.download(&missing, deadline, || INTERRUPTED.load(Relaxed)),
                false => client.download_in_background(&missing),
            });
            if may_wait {
                missing
                    .iter()
                    .for_each(|it| _ = fetched.take_from(client, it));
            }
        }
        client.close_unused();
        fetched
    }

    /// Adds a file if it has been downloaded, and tells whether it has.
    fn take_from(&mut self, client: &Client, wanted: &Wanted) -> bool {
        let Some(file) = client.cached(wanted) else {
            return false;
        };
        self.files.insert(wanted.clone(), file.into());
        true
    }

    /// Tells the user what went wrong.
    pub fn report(&self) {
        for problem in &self.problems {
            log::warn!("debuginfod: {problem}");
        }
    }

    pub fn get(&self, wanted: &Wanted) -> Option<Rc<Mmap>> {
        self.files.get(wanted).cloned()
    }
}
