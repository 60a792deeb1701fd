// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The names that a process gives its generated code in `/tmp/perf-PID.map`.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use crate::process::{open_regular, path_of, Pid};
use crate::profile::Function;
use crate::text;

const UNNAMED: &str = "[generated code]";
const MAX_SIZE: u64 = 1 << 30;

/// A process may write its map late or delete it early, so this holds the folder and the file.
pub struct PerfMap {
    folder: Option<File>,
    early: Option<File>,
    name: String,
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

/// Names `addresses`. Of two lines for one address the later counts, as code is replaced.
fn look_up(map: impl BufRead, addresses: &[u64]) -> Vec<String> {
    let mut sorted: Vec<(u64, usize)> = addresses.iter().copied().zip(0..).collect();
    let mut names = vec![UNNAMED.to_owned(); addresses.len()];
    sorted.sort_unstable();

    for line in map.split(b'\n').map_while(Result::ok) {
        let Some((start, size, name)) = parse_line(&line) else {
            continue;
        };
        let first = sorted.partition_point(|&(address, _)| address < start);
        for &(_, index) in sorted[first..].iter().take_while(|(a, _)| a - start < size) {
            names[index] = text::demangled(name);
        }
    }
    names
}

impl PerfMap {
    pub fn open(pid: Pid, roots: &[PathBuf]) -> Self {
        let folder = |path| {
            let mut options = File::options();
            options
                .read(true)
                .custom_flags(libc::O_DIRECTORY)
                .open(path)
        };
        // The process may have gone already. Its /tmp was probably ours if its PIDs were.
        let ours = || (pid.own == pid.visible).then(|| folder("/tmp".into()).ok())?;
        let mut map = Self {
            folder: roots
                .iter()
                .find_map(|root| folder(root.join("tmp")).ok())
                .or_else(ours),
            early: None,
            name: format!("perf-{}.map", pid.own),
        };

        map.early = map.file();
        map
    }

    fn file(&self) -> Option<File> {
        let path = path_of(self.folder.as_ref()?).join(&self.name);

        open_regular(&path, libc::O_NOFOLLOW)
    }

    /// The function at each of `addresses`.
    pub fn functions(&self, addresses: &[u64]) -> Vec<Vec<Function>> {
        let late = self.file();
        let names = match late.as_ref().or(self.early.as_ref()) {
            Some(file) => look_up(BufReader::new(file.take(MAX_SIZE)), addresses),
            None => look_up(&[][..], addresses),
        };

        let function = |name| vec![Function::named(name)];
        names.into_iter().map(function).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn later_lines_win_and_damage_is_skipped() {
        let map = b"1000 100 old\nnonsense\n0x1080 0x10 new one\xff\n2000 ffffffffffffffff\n";

        assert_eq!(
            look_up(&map[..], &[0x1085, 0x1000, 0x1100, 0x2000]),
            [r"new one\xff", "old", UNNAMED, UNNAMED]
        );
    }
}
