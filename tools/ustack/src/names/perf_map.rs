// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The names that a process gives its generated code in `/tmp/perf-PID.map`.

use std::cell::RefCell;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::{nameless, Unnamed};
use crate::process::{open_regular, path_of, Files, Held, Pid};
use crate::profile::Location;
use crate::text;

pub const UNNAMED: &str = "[generated code]";
const MAX_SIZE: u64 = 1 << 30;
/// How many of a map's last bytes an [`Ending`] has.
const ENDING_SIZE: u64 = 512;

/// Where a map ended at some time, and with what. A map that has only grown since still has that.
#[derive(Default)]
struct Ending {
    offset: u64,
    bytes: Vec<u8>,
}

impl Ending {
    fn read(file: &File, offset: u64, size: usize) -> Option<Self> {
        let mut bytes = vec![0; size];

        file.read_exact_at(&mut bytes, offset).ok()?;
        Some(Self { offset, bytes })
    }

    fn of(file: &File) -> Self {
        let size = file.metadata().map_or(0, |it| it.len());
        let offset = size.saturating_sub(ENDING_SIZE);

        Self::read(file, offset, (size - offset) as usize).unwrap_or_default()
    }

    fn is_in(&self, file: &File) -> bool {
        Self::read(file, self.offset, self.bytes.len()).is_some_and(|now| now.bytes == self.bytes)
    }
}

/// A process may write its map late or delete it early, so this holds the folder and the file.
pub struct PerfMap {
    folder: Option<Rc<Held>>,
    early: Option<Held>,
    name: String,
    /// As of the first sample in generated code, and then as of the end of the last period.
    ending: RefCell<Ending>,
}

/// A line's start, size and name.
fn parse_line(line: &[u8]) -> Option<(u64, u64, &[u8])> {
    let mut fields = line.trim_ascii().splitn(3, |&byte| byte == b' ');
    let mut number = || {
        let digits = std::str::from_utf8(fields.next()?).ok()?;
        u64::from_str_radix(digits.trim_start_matches("0x"), 16).ok()
    };

    Some((number()?, number()?, fields.next()?))
}

/// Names `addresses`.
///
/// A runtime reuses memory, and its map does not say when. So of two names for one address the
/// later is taken, and marked as a guess.
fn look_up(map: impl BufRead, addresses: &[u64]) -> Vec<Location> {
    let mut sorted: Vec<(u64, usize)> = addresses.iter().copied().zip(0..).collect();
    let mut found = vec![nameless(UNNAMED); addresses.len()];
    sorted.sort_unstable();

    for line in map.split(b'\n').map_while(Result::ok) {
        let Some((start, size, name)) = parse_line(&line) else {
            continue;
        };
        let first = sorted.partition_point(|&(address, _)| address < start);
        for &(_, index) in sorted[first..].iter().take_while(|(a, _)| a - start < size) {
            let (name, old) = (text::demangled(name), &found[index]);
            found[index] = Location {
                guessed: old.guessed || (!old.unnamed && old.functions[0].name != name),
                ..Location::named(name)
            };
        }
    }
    found
}

impl PerfMap {
    pub fn open(pid: Pid, roots: &[PathBuf], files: &mut Files) -> Self {
        let tmp = Path::new("/tmp");
        // The process may have gone already. Its /tmp was probably ours if its PIDs were.
        let ours = (pid.own == pid.visible).then(|| tmp.into());
        let mut folders = roots.iter().map(|root| root.join("tmp")).chain(ours);
        let mut map = Self {
            folder: folders.find_map(|path| files.folder(&path)),
            early: None,
            name: format!("perf-{}.map", pid.own),
            ending: RefCell::default(),
        };

        let early = map.in_folder().ok().flatten();
        map.ending = early.as_ref().map(Ending::of).unwrap_or_default().into();
        map.early = early.map(|file| Held::new(file, &tmp.join(&map.name)));
        map
    }

    /// The file that is in the folder now.
    fn in_folder(&self) -> Result<Option<File>, Unnamed> {
        let Some(folder) = &self.folder else {
            return Ok(None);
        };
        let folder = folder.open().ok_or(Unnamed::FileLimit)?;
        let path = path_of(&folder).join(&self.name);

        Ok(open_regular(&path, libc::O_NOFOLLOW))
    }

    fn file(&self) -> Result<Option<File>, Unnamed> {
        match (self.in_folder(), &self.early) {
            (Ok(None) | Err(_), Some(early)) => early.open().map(Some).ok_or(Unnamed::FileLimit),
            (late, _) => late,
        }
    }

    /// A map that was written anew, as by a later process with the same ID, has lost the names
    /// that its addresses had before. So all of its names are then guesses.
    fn look_up(&self, file: &File, addresses: &[u64]) -> Vec<Location> {
        let mut found = look_up(BufReader::new(file.take(MAX_SIZE)), addresses);

        if !self.ending.replace(Ending::of(file)).is_in(file) {
            found.iter_mut().for_each(|it| it.guessed = !it.unnamed);
        }
        found
    }

    /// The frame at each of `addresses`, and why the map could not be read if there is one.
    pub fn locations(&self, addresses: &[u64]) -> (Vec<Location>, Option<Unnamed>) {
        let file = self.file();
        let found = match &file {
            Ok(Some(file)) => self.look_up(file, addresses),
            _ => look_up(&[][..], addresses),
        };

        (found, file.err())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn labels(map: &[u8], addresses: &[u64]) -> Vec<String> {
        let label = |it: &Location| it.label(&it.functions[0]).into();

        look_up(map, addresses).iter().map(label).collect()
    }

    #[test]
    fn damage_is_skipped() {
        let map = b"1000 80 old\nnonsense\n0x1080 0x10 new one\xff\n2000 ffffffffffffffff\n";

        assert_eq!(
            labels(map, &[0x1085, 0x1000, 0x1100, 0x2000]),
            [r"new one\xff", "old", UNNAMED, UNNAMED]
        );
    }

    #[test]
    fn a_map_that_was_written_anew_has_only_guesses_for_one_period() {
        let map = PerfMap {
            folder: None,
            early: None,
            name: String::new(),
            ending: RefCell::default(),
        };
        let path = tempfile::NamedTempFile::new().unwrap().into_temp_path();
        let is_guess = |text: &str| {
            std::fs::write(&path, text).unwrap();
            map.look_up(&File::open(&path).unwrap(), &[0x1000])[0].guessed
        };

        assert!(!is_guess("1000 8 old\n"));
        assert!(!is_guess("1000 8 old\n2000 8 more\n"));
        assert!(is_guess("1000 8 new\n2000 8 more\n"));
        assert!(!is_guess("1000 8 new\n2000 8 more\n"));
        assert!(is_guess("1000 8 a\n"));
    }

    #[test]
    fn an_address_with_two_names_has_the_later_as_a_guess() {
        let map = b"1000 100 old\n1080 10 new\n1080 10 new\n2000 10 twice\n2000 10 twice\n";

        assert_eq!(
            labels(map, &[0x107f, 0x1080, 0x108f, 0x1090, 0x2000]),
            ["old", "? new", "? new", "old", "twice"]
        );
    }
}
