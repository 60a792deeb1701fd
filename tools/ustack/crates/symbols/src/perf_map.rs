// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The names that a process gives its generated code in `/tmp/perf-PID.map`.

use std::io::{BufRead, BufReader, Read};

use super::nameless;
use ustack_process::{PerfMap, Unnamed};
use ustack_profile::Location;

pub const UNNAMED: &str = "[generated code]";
const MAX_SIZE: u64 = 1 << 30;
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
            let (name, old) = (crate::demangled(name), &found[index]);
            found[index] = Location {
                guessed: old.guessed || (!old.unnamed && old.functions[0].name != name),
                ..Location::named(name)
            };
        }
    }
    found
}

/// The frame at each of `addresses`, and why the map could not be read if there is one.
///
/// A map that was written anew, as by a later process with the same ID, has lost the names that its
/// addresses had before. So all of its names are then guesses.
pub fn locations(map: &PerfMap, addresses: &[u64]) -> (Vec<Location>, Option<Unnamed>) {
    let file = match map.file() {
        Ok(Some(file)) => file,
        other => return (look_up(&[][..], addresses), other.err()),
    };
    let mut found = look_up(BufReader::new((&file).take(MAX_SIZE)), addresses);

    if map.was_rewritten(&file) {
        found.iter_mut().for_each(|it| it.guessed = !it.unnamed);
    }
    (found, None)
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
        let root = tempfile::tempdir().unwrap();
        std::fs::create_dir(root.path().join("tmp")).unwrap();
        let pid = ustack_process::Pid { visible: 0, own: 7 };
        let map = PerfMap::open(pid, &[root.path().into()], &mut Default::default());
        let is_guess = |text: &str| {
            std::fs::write(root.path().join("tmp/perf-7.map"), text).unwrap();
            locations(&map, &[0x1000]).0[0].guessed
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
