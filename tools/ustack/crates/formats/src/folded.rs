// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Folded stacks: one line for each, outermost frame first, and its weight.

use std::io::{self, Write};
use std::sync::Arc;

use rustc_hash::FxHashMap;
use ustack_profile::{Location, Profile, Tally, Unit};

use crate::table::Table;

/// Marks a kernel function, as in the FlameGraph scripts.
pub const KERNEL_SUFFIX: &str = "_[k]";

/// A profile whose stacks have been added up where they differ only in their addresses.
pub struct ByNames {
    /// Sorted.
    pub names: Vec<String>,
    /// Sorted. Each has indexes into `names`: its thread's, and then its frames', outermost first.
    pub stacks: Vec<(Vec<u32>, Tally)>,
}

impl ByNames {
    pub fn of(profile: &Profile) -> Self {
        let mut table = Table::<String>::default();
        // Each location has a range of `captions`. Those that share their functions share that too.
        let (mut captions, mut shared) = (Vec::new(), FxHashMap::default());
        let range_of = |location: &Location| {
            let key = (location.functions.as_ptr(), location.guessed);
            let suffix = ["", KERNEL_SUFFIX][usize::from(location.in_kernel)];
            let new = || {
                let (start, functions) = (captions.len(), location.functions.iter().rev());
                captions.extend(functions.map(|it| table.index(&*(location.caption(it) + suffix))));
                (start, captions.len())
            };
            *shared.entry(key).or_insert_with(new)
        };
        let ranges = Vec::from_iter(profile.locations.iter().map(range_of));

        let (mut sums, mut path) = (FxHashMap::<Vec<u32>, Tally>::default(), Vec::new());
        let mut thread = None;
        for stack in &profile.stacks {
            thread.take_if(|(name, _)| !Arc::ptr_eq(name, &stack.thread));
            let new = || (stack.thread.clone(), table.index(&*stack.thread));
            path.clear();
            path.push(thread.get_or_insert_with(new).1);
            for &id in stack.locations.iter().rev() {
                let (start, end) = ranges[id as usize];
                match captions[start..end] {
                    [only] => path.push(only),
                    ref inlined => path.extend(inlined),
                }
            }
            match sums.get_mut(&path) {
                Some(sum) => *sum += stack.tally,
                None => drop(sums.insert(path.clone(), stack.tally)),
            }
        }

        // Once the names are sorted, stacks can be sorted by numbers.
        let mut names = Vec::from_iter(table.into_vec().into_iter().zip(0..));
        names.sort_unstable();
        let mut ranks = vec![0; names.len()];
        for (rank, &(_, index)) in (0..).zip(&names) {
            ranks[index as usize] = rank;
        }
        let mut stacks = Vec::from_iter(sums);
        for index in stacks.iter_mut().flat_map(|it| &mut it.0) {
            *index = ranks[*index as usize];
        }
        stacks.sort_unstable_by(|a, b| a.0.cmp(&b.0));

        let names = names.into_iter().map(|(name, _): (_, u32)| name).collect();
        Self { names, stacks }
    }

    /// The names as a line of folded stacks can have them.
    pub fn defused_names(&self) -> Vec<String> {
        self.names.iter().map(|name| defuse(name)).collect()
    }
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

/// The number at the end of a line. Waits are in microseconds.
pub fn weight(unit: Unit, tally: Tally) -> u64 {
    match unit {
        Unit::Nanoseconds => tally.weight.div_ceil(1000).max(1),
        Unit::Ticks(_) | Unit::Hits | Unit::Bytes => tally.weight,
    }
}

/// Appends the line of a stack, whose `path` has indexes into `names`.
pub fn append_line(text: &mut String, names: &[String], path: &[u32], weight: u64) {
    for &index in path {
        text.push_str(&names[index as usize]);
        text.push(';');
    }
    text.pop();
    text.push(' ');
    text.push_str(&weight.to_string());
    text.push('\n');
}

pub fn write(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    let merged = ByNames::of(profile);
    let (names, mut line) = (merged.defused_names(), String::new());

    for (path, tally) in &merged.stacks {
        line.clear();
        append_line(&mut line, &names, path, weight(profile.unit, *tally));
        out.write_all(line.as_bytes())?;
    }
    Ok(())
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
