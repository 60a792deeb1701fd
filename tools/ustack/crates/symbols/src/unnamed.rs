// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Telling the user how many frames have no name, and what to do about it.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::debuginfod;
use ustack_profile::text::percent;
use ustack_profile::Location;

const SHOWN: usize = 3;

/// How to get the names of a stripped file.
pub fn advice() -> &'static str {
    if debuginfod::is_enabled() {
        "install their debug symbols, or add a server that has them to DEBUGINFOD_URLS"
    } else {
        "install their debug symbols, or set DEBUGINFOD_URLS (sudo needs --preserve-env for it)"
    }
}

/// Lines about the user frames among `frames`, each of which was seen so many times.
///
/// There are none if all have names.
pub fn summary<'a>(frames: impl Iterator<Item = (&'a Location, u64)>) -> Vec<String> {
    let mut total = 0;
    let mut by_file: BTreeMap<&str, u64> = BTreeMap::new();
    let (mut in_files, mut in_generated) = (false, false);

    for (location, times) in frames.filter(|&(location, times)| !location.in_kernel && times > 0) {
        total += times;
        if location.unnamed {
            let label = location.functions.last().map_or("", |it| it.name.as_str());
            let file = label.rsplit_once("+0x").map_or(label, |(file, _)| file);
            *by_file.entry(file).or_default() += times;
            in_files |= location.binary.is_some();
            in_generated |= label == super::perf_map::UNNAMED;
        }
    }
    if by_file.is_empty() {
        return Vec::new();
    }

    let share = |part| match percent(part, total) {
        share if share == "0.0%" => "under 0.1%".into(),
        share => share,
    };
    let all = share(by_file.values().sum());
    let mut files: Vec<_> = by_file.into_iter().collect();
    files.sort_by_key(|&(_, times)| Reverse(times));
    let worst = files.iter().take(SHOWN);
    let mut worst: Vec<_> = (worst.map(|&(file, n)| format!("{file} ({})", share(n)))).collect();
    if files.len() > SHOWN {
        worst.push(format!("and {} more", files.len() - SHOWN));
    }
    let on_generated = "to name generated code, have its runtime write /tmp/perf-PID.map";

    let mut lines = vec![format!(
        "no name: {all} of user frames, in {}",
        worst.join(", ")
    )];
    lines.extend(in_files.then(|| format!("to name the frames of files, {}", advice())));
    lines.extend(in_generated.then(|| on_generated.into()));
    lines
}
