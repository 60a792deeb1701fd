// SPDX-License-Identifier: GPL-2.0 OR MIT

//! From places to named locations. What one call has read from a file serves the next.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use ustack_process::{MappedFile, Unnamed, Version, VDSO};
use ustack_profile::{Binary, Function, Location, ScriptFunction};

use crate::debuginfod::Fetched;
use crate::sources::{Image, Sources};
use crate::{binary, nameless, perf_map, Code, Place};

/// A file's names are forgotten after this many calls that do not need it.
const MAX_IDLE_CALLS: u64 = 10;
/// With more locations than this, which take about 10 MiB, all are forgotten.
const MAX_KNOWN: usize = 40_000;

/// What a file's names depend on. It does not keep the file open.
#[derive(PartialEq, Eq, Hash)]
struct FileKey {
    fingerprint: (Version, u32),
    path: PathBuf,
    /// Whether it has its debug file and its supplement, which a server may give later.
    debug_files: [bool; 2],
}

/// The locations that have been found in one file.
struct KnownFile {
    binary: Arc<Binary>,
    by_offset: FxHashMap<u64, Location>,
    last_call: u64,
}

/// Gives names to places.
#[derive(Default)]
pub struct Namer {
    files: FxHashMap<FileKey, KnownFile>,
    calls: u64,
    /// No call follows the next, so that need not keep what it finds.
    pub is_last: bool,
}

pub struct Names {
    /// One for each place, in the same order.
    pub locations: Vec<Location>,
    /// How many files did not give their names, for each reason.
    pub unnamed: BTreeMap<Unnamed, u64>,
}

/// A file with its debug files, and why names are missing if any are.
fn open(mapped: &MappedFile, fetched: &Fetched) -> (Option<Image>, Option<Unnamed>) {
    let file = match mapped.open() {
        Ok(file) => file,
        Err(why) => return (None, Some(why)),
    };
    let found = mapped.open_debug_files();
    let why = found.as_ref().err().copied();
    let mut image = Image::new(&file, found.unwrap_or_default());

    image.iter_mut().for_each(|image| image.complete(fetched));
    (image, why)
}

/// The location at each of `offsets` in a file. Without `sources` they have only labels.
fn look_up(binary: &Arc<Binary>, sources: Option<&Sources>, offsets: &[u64]) -> Vec<Location> {
    let file_name = binary.path.rsplit('/').next().unwrap_or_default();
    let unnamed = |place: u64| nameless(format!("{file_name}+{place:#x}"));
    let address_of = |&offset: &u64| sources?.binary.address_of(offset);
    let addresses = Vec::from_iter(offsets.iter().map(address_of));
    let valid = Vec::from_iter(addresses.iter().flatten().copied());
    let mut found = sources.into_iter().flat_map(|it| it.functions(&valid));
    // The label of the latest function that has no name, and that function's addresses.
    let (mut label, mut same) = (Location::default(), 0..0);

    let location = |(&offset, address): (&u64, Option<u64>)| {
        let location = match sources.zip(address) {
            None => unnamed(offset),
            Some((Sources { binary, .. }, address)) => match found.next() {
                Some(functions) if !functions.is_empty() => Location {
                    functions,
                    ..Location::default()
                },
                _ => {
                    let inside = binary.back_into_syscall(address);
                    if !same.contains(&inside) {
                        same = binary.function_around(inside).unwrap_or(address..address);
                        label = unnamed(same.start);
                    }
                    label.clone()
                }
            },
        };
        Location {
            binary: Some(binary.clone()),
            ..location
        }
    };
    offsets.iter().zip(addresses).map(location).collect()
}

fn in_script(function: &ScriptFunction, line: u64) -> Location {
    let source = (!function.file.is_empty()).then(|| (function.file.clone(), line as u32));

    Location {
        functions: [Function {
            name: function.name.clone(),
            source,
        }]
        .into(),
        language: Some(function.language),
        ..Location::default()
    }
}

impl Namer {
    /// The location at each of `offsets`, or `None` if the file is not one that has names.
    fn in_image(
        &mut self,
        mapped: &MappedFile,
        image: &Image,
        offsets: &[u64],
    ) -> Option<Vec<Location>> {
        let Some(fingerprint) = mapped.fingerprint() else {
            return Some(look_up(
                &binary(mapped).into(),
                Some(&image.sources()?),
                offsets,
            ));
        };
        let key = FileKey {
            fingerprint,
            path: mapped.path().into(),
            debug_files: image.debug_files(),
        };
        let known = self.files.entry(key).or_insert_with(|| KnownFile {
            binary: binary(mapped).into(),
            by_offset: FxHashMap::default(),
            last_call: 0,
        });
        known.last_call = self.calls;

        let mut new = offsets.to_vec();
        new.retain(|offset| !known.by_offset.contains_key(offset));
        if !new.is_empty() {
            let found = look_up(&known.binary, Some(&image.sources()?), &new);
            if self.is_last && new.len() == offsets.len() {
                return Some(found);
            }
            known.by_offset.extend(new.into_iter().zip(found));
        }
        Some(
            offsets
                .iter()
                .map(|it| known.by_offset[it].clone())
                .collect(),
        )
    }

    /// The location at each of `offsets`, and why names are missing if any are.
    fn in_file(
        &mut self,
        mapped: &MappedFile,
        offsets: &[u64],
        fetched: &Fetched,
    ) -> (Vec<Location>, Option<Unnamed>) {
        let (image, why) = open(mapped, fetched);

        match image.and_then(|image| self.in_image(mapped, &image, offsets)) {
            Some(locations) => (locations, why),
            None => {
                // The vDSO of a 32-bit process never has names.
                let why =
                    (mapped.path().as_os_str() != VDSO).then(|| why.unwrap_or(Unnamed::NotFound));
                (look_up(&binary(mapped).into(), None, offsets), why)
            }
        }
    }

    fn forget_old_files(&mut self) {
        self.calls += 1;
        self.files
            .retain(|_, it| self.calls - it.last_call <= MAX_IDLE_CALLS);
        if self
            .files
            .values()
            .map(|it| it.by_offset.len())
            .sum::<usize>()
            > MAX_KNOWN
        {
            self.files = FxHashMap::default();
        }
    }

    /// Names the `places`. Each file is read at most once.
    pub fn name<'a>(&mut self, places: impl IntoIterator<Item = &'a Place>) -> Names {
        let places = Vec::from_iter(places);
        let mut by_code: FxHashMap<usize, Vec<usize>> = FxHashMap::default();
        for (index, place) in places.iter().enumerate() {
            by_code
                .entry(place.code.identity())
                .or_default()
                .push(index);
        }

        let fetched = Fetched::all(|fetched| {
            let wanted = |indexes: &Vec<usize>| match &places[indexes[0]].code {
                Code::File(file) => open(file, fetched).0?.wanted(),
                _ => None,
            };
            by_code.values().filter_map(wanted).collect()
        });
        fetched.report();

        let mut names = Names {
            locations: vec![Location::default(); places.len()],
            unnamed: BTreeMap::new(),
        };
        for mut indexes in by_code.into_values() {
            indexes.sort_unstable_by_key(|&it| places[it].offset);
            let offsets: Vec<_> = indexes.iter().map(|&it| places[it].offset).collect();
            let (found, why) = match &places[indexes[0]].code {
                Code::File(file) => self.in_file(file, &offsets, &fetched),
                Code::Generated(map) => perf_map::locations(map, &offsets),
                Code::Script(it) => (
                    offsets.iter().map(|&line| in_script(it, line)).collect(),
                    None,
                ),
                Code::Unknown => (vec![nameless("[unknown]"); offsets.len()], None),
            };
            if let Some(why) = why {
                *names.unnamed.entry(why).or_default() += 1;
            }
            for (index, found) in indexes.into_iter().zip(found) {
                names.locations[index] = Location {
                    offset: places[index].offset,
                    guessed: places[index].guessed || found.guessed,
                    ..found
                };
            }
        }
        self.forget_old_files();
        names
    }
}
