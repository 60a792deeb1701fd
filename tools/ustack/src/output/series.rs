// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The names of the files of `--every`.

use std::ffi::{CString, OsStr};
use std::hash::{BuildHasher, RandomState};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};
use std::{io, mem};

use rustc_hash::FxHashMap;

/// How many different names one generation of a [`Series`] holds. Two generations are kept.
const GENERATION: usize = 7000;

/// The fields of `time` on the local clock.
fn local_fields(time: SystemTime) -> libc::tm {
    let seconds = time.duration_since(UNIX_EPOCH).unwrap_or_default();
    let seconds = seconds.as_secs() as libc::time_t;

    // SAFETY: Zeros are a valid `tm`, and both pointers are to local variables.
    unsafe {
        let mut fields = mem::zeroed();
        libc::localtime_r(&seconds, &mut fields);
        fields
    }
}

fn strftime(pattern: &Path, fields: &libc::tm) -> io::Result<PathBuf> {
    let pattern = CString::new(pattern.as_os_str().as_bytes())?;
    let mut name = [0u8; libc::PATH_MAX as usize];
    let (start, room) = (name.as_mut_ptr().cast(), name.len());

    // SAFETY: `name` has `room` bytes, and `pattern` is a C string.
    match unsafe { libc::strftime(start, room, pattern.as_ptr(), fields) } {
        0 => Err(io::Error::from_raw_os_error(libc::ENAMETOOLONG)),
        size => Ok(OsStr::from_bytes(&name[..size]).into()),
    }
}

/// `pattern` with the fields of `strftime` filled in, in local time.
pub fn expand(pattern: &Path, time: SystemTime) -> io::Result<PathBuf> {
    strftime(pattern, &local_fields(time))
}

/// What the local clock shows, in seconds since it showed 1970. The end of summer time sets it back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LocalTime(libc::time_t);

impl LocalTime {
    pub fn of(time: SystemTime) -> Self {
        // SAFETY: The pointer is to a `tm`.
        Self(unsafe { libc::timegm(&mut local_fields(time)) })
    }

    /// `pattern` filled in for a clock that shows this time and has no summer time.
    fn name(self, pattern: &Path) -> Option<PathBuf> {
        // SAFETY: Zeros are a valid `tm`, and both pointers are to local variables.
        let fields = unsafe {
            let mut fields = mem::zeroed();
            libc::gmtime_r(&self.0, &mut fields);
            fields
        };
        strftime(pattern, &fields).ok()
    }

    /// Whether the clock has run forward from `earlier` through other names of `pattern`.
    ///
    /// A name that comes again after that has come round, as that of `%H%M` does after a day.
    fn has_come_round(self, earlier: Self, pattern: &Path) -> bool {
        // The other names last at least as long as this one, so doubling steps cannot miss them.
        let steps = (0..40).map(|power| Self(earlier.0 + (1 << power)));
        let name = earlier.name(pattern);

        (steps.take_while(|&it| it < self)).any(|it| it.name(pattern) != name)
    }
}

/// `name` with `number`, unless that is 0, before the `extension` that it ends in.
fn numbered(name: &Path, number: u64, extension: &str) -> PathBuf {
    if number == 0 {
        return name.into();
    }
    let name = name.as_os_str().as_bytes();
    let (stem, extension) = name.split_at(name.len().saturating_sub(extension.len()));

    OsStr::from_bytes(&[stem, format!(".{number}").as_bytes(), extension].concat()).into()
}

/// The last period that had a certain name.
#[derive(Clone, Copy)]
struct Use {
    start: LocalTime,
    number: u64,
}

/// Keeps a period from replacing another of the same recording, until its name has come round.
///
/// A name repeats sooner if periods are shorter than the pattern's fields, or if the clock goes
/// back. It then gets a number.
pub struct Series {
    pattern: PathBuf,
    extension: &'static str,
    hasher: RandomState,
    /// The hash of the previous period's name.
    last: Option<u64>,
    /// By the hash of the name. When `recent` is full it replaces `older`.
    recent: FxHashMap<u64, Use>,
    older: FxHashMap<u64, Use>,
    /// The earliest and the latest start of the periods that were dropped from `older`.
    forgotten: Option<(LocalTime, LocalTime)>,
}

impl Series {
    pub fn new(pattern: &Path, extension: &'static str) -> Self {
        Self {
            pattern: pattern.into(),
            extension,
            hasher: RandomState::new(),
            last: None,
            recent: FxHashMap::default(),
            older: FxHashMap::default(),
            forgotten: None,
        }
    }

    pub fn pattern(&self) -> &Path {
        &self.pattern
    }

    fn remember(&mut self, hash: u64, new: Use) {
        if self.recent.len() == GENERATION {
            for (_, Use { start, .. }) in self.older.drain() {
                let (earliest, latest) = self.forgotten.unwrap_or((start, start));
                self.forgotten = Some((earliest.min(start), latest.max(start)));
            }
            mem::swap(&mut self.recent, &mut self.older);
        }
        self.older.remove(&hash);
        self.recent.insert(hash, new);
        self.last = Some(hash);
    }

    /// The file of the period that begins at `start`, to which the pattern gives `name`.
    pub fn next(&mut self, name: &Path, start: LocalTime) -> PathBuf {
        let hash = self.hasher.hash_one(name);
        let path = |number| numbered(name, number, self.extension);
        let may_be_forgotten = (self.forgotten).is_some_and(|it| (it.0..=it.1).contains(&start));

        let number = match self.recent.get(&hash).or(self.older.get(&hash)) {
            Some(old) if self.last == Some(hash) => old.number + 1,
            Some(old) if start.has_come_round(old.start, &self.pattern) => 0,
            Some(old) => old.number + 1,
            None if may_be_forgotten => (0..).take_while(|&it| path(it).exists()).count() as u64,
            None => 0,
        };
        let path = path(number);

        self.remember(hash, Use { start, number });
        path
    }
}

#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::time::Duration;

    use super::*;

    const HOUR: i64 = 3600;
    const DAY: i64 = 24 * HOUR;

    fn next(series: &mut Series, start: i64) -> PathBuf {
        let start = LocalTime(start);

        series.next(&start.name(series.pattern()).unwrap(), start)
    }

    /// The names of periods that begin so many seconds after 10:00 on a Monday.
    fn names(pattern: &str, starts: &[i64]) -> String {
        let mut series = Series::new(format!("{pattern}.svg").as_ref(), ".svg");
        let name = |start| next(&mut series, 11 * DAY + 10 * HOUR + start);
        let names = Vec::from_iter(starts.iter().map(name).map(|it| it.display().to_string()));

        names.join(" ").replace(".svg", "")
    }

    #[test]
    fn fields_are_filled_in() {
        let time = UNIX_EPOCH + Duration::from_secs(1_000_000_015);
        let name = expand("%Y/%s-%%.pb.gz".as_ref(), time).unwrap();

        assert_eq!(name, Path::new("2001/1000000015-%.pb.gz"));
        assert!(expand("%9999Y.svg".as_ref(), UNIX_EPOCH).is_err());
    }

    #[test]
    fn a_name_that_repeats_is_numbered() {
        assert_eq!(names("%H%M", &[0, 0, 59, 60]), "1000 1000.1 1000.2 1001");
        assert_eq!(names("%H", &[0, DAY, 2 * DAY]), "10 10.1 10.2");
    }

    #[test]
    fn a_clock_that_goes_back_replaces_nothing() {
        let twice = names("%H%M", &[58, 59, 60, 55, 60, 55]);
        assert_eq!(twice, "1000 1000.1 1001 1000.2 1001.1 1000.3");
        // The second period of 10:00 begins later in that minute than the first.
        assert_eq!(names("%H%M", &[1, -30, 59]), "1000 0959 1000.1");
        assert_eq!(names("%H%M", &[0, 60, -DAY]), "1000 1001 1000.1");
        assert_eq!(names("%a", &[0, DAY, 13 * HOUR]), "Mon Tue Mon.1");
    }

    #[test]
    fn a_name_that_has_come_round_is_used_again() {
        let next_day = names("%H%M", &[59, 60, 0, 60, DAY, DAY + 1, 3 * DAY + 60]);
        assert_eq!(next_day, "1000 1001 1000.1 1001.1 1000 1000.1 1001");
        assert_eq!(
            names("%S", &[0, 1, -DAY, 1 - DAY, 60 - DAY]),
            "00 01 00.1 01.1 00"
        );
        assert_eq!(names("%p", &[0, 2 * HOUR, 14 * HOUR]), "AM PM AM");
    }

    #[test]
    fn memory_is_bounded_and_forgotten_files_are_still_kept() {
        let folder = tempfile::tempdir().unwrap();
        let mut series = Series::new(&folder.path().join("%H%M%S.svg"), ".svg");
        let first = next(&mut series, 0);
        File::create(&first).unwrap();

        (1..DAY).for_each(|start| drop(next(&mut series, start)));
        assert!(series.recent.len() + series.older.len() <= 2 * GENERATION);
        assert_eq!(next(&mut series, 0), folder.path().join("000000.1.svg"));
        (1..DAY).for_each(|start| drop(next(&mut series, start)));
        assert_eq!(next(&mut series, DAY), first);
    }
}
