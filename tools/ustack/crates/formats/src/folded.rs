// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Folded stacks: one line for each, outermost frame first, and its weight.

use std::collections::BTreeMap;
use std::io::{self, Write};

use ustack_profile::{Profile, Stack, Tally, Unit};

/// Marks a kernel function, as in the FlameGraph scripts.
pub const KERNEL_SUFFIX: &str = "_[k]";

/// The thread's name and then the frames, outermost first.
fn names(stack: &Stack) -> Vec<String> {
    let frames = stack.locations.iter().rev().flat_map(|location| {
        let suffix = if location.in_kernel {
            KERNEL_SUFFIX
        } else {
            ""
        };
        let functions = location.functions.iter().rev();
        functions.map(move |function| location.caption(function).into_owned() + suffix)
    });

    [stack.thread.clone()].into_iter().chain(frames).collect()
}

/// Adds up the stacks that differ only in their addresses.
pub fn by_names(profile: &Profile) -> BTreeMap<Vec<String>, Tally> {
    let mut merged: BTreeMap<_, Tally> = BTreeMap::new();

    for stack in &profile.stacks {
        *merged.entry(names(stack)).or_default() += stack.tally;
    }
    merged
}

/// Keeps a name from reading as two frames, a comment, or a part of the weight.
pub fn defuse(name: &str) -> String {
    let mut name = name.trim().replace(';', ":");

    if let Some((front, last)) = name.rsplit_once(' ') {
        if last.chars().all(|c| c.is_ascii_digit() || c == '.') {
            name = format!("{front}_{last}");
        }
    }
    match name.strip_prefix('#') {
        Some(rest) => format!("\\x23{rest}"),
        None if name.is_empty() => "[unnamed]".into(),
        None => name,
    }
}

/// The lines of the file. Waits are in microseconds.
pub fn lines(profile: &Profile) -> impl Iterator<Item = String> + '_ {
    by_names(profile).into_iter().map(|(names, tally)| {
        let names: Vec<_> = names.iter().map(|name| defuse(name)).collect();
        let weight = match profile.unit {
            Unit::Nanoseconds => tally.weight.div_ceil(1000).max(1),
            Unit::Ticks(_) | Unit::Hits | Unit::Bytes => tally.weight,
        };
        format!("{} {weight}", names.join(";"))
    })
}

pub fn write(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    lines(profile).try_for_each(|line| writeln!(out, "{line}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_cannot_break_a_line_apart() {
        assert_eq!(defuse("<[u8; 4]>::len"), "<[u8: 4]>::len");
        assert_eq!(defuse("stub 12"), "stub_12");
        assert_eq!(defuse("# worker"), r"\x23 worker");
        assert_eq!(defuse(" "), "[unnamed]");
    }
}
