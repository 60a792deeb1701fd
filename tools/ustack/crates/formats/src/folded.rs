// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Folded stacks: one line for each, outermost frame first, and its weight.

use std::io::{self, Write};

use ustack_profile::{Profile, Tally, Unit};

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
        let mut by_location = Vec::new();
        for location in &profile.locations {
            let suffix = if location.in_kernel {
                KERNEL_SUFFIX
            } else {
                ""
            };
            let captions = location
                .functions
                .iter()
                .rev()
                .map(|it| location.caption(it) + suffix);
            by_location.push(Vec::from_iter(captions.map(|it| table.index(&*it))));
        }
        let threads = Vec::from_iter(profile.stacks.iter().map(|it| table.index(&*it.thread)));

        // Once the names are sorted, stacks can be sorted by numbers.
        let mut names = Vec::from_iter(table.into_vec().into_iter().zip(0..));
        names.sort_unstable();
        let mut ranks = vec![0; names.len()];
        for (rank, &(_, index)) in (0..).zip(&names) {
            ranks[index as usize] = rank;
        }
        for index in by_location.iter_mut().flatten() {
            *index = ranks[*index as usize];
        }

        let mut stacks = Vec::with_capacity(threads.len());
        for (stack, thread) in profile.stacks.iter().zip(threads) {
            let mut path = Vec::with_capacity(2 * stack.locations.len() + 1);
            path.push(ranks[thread as usize]);
            for &id in stack.locations.iter().rev() {
                match by_location[id as usize][..] {
                    [only] => path.push(only),
                    ref inlined => path.extend(inlined),
                }
            }
            stacks.push((path, stack.tally));
        }
        stacks.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        stacks.dedup_by(|next, kept| {
            let is_same = next.0 == kept.0;
            if is_same {
                kept.1 += next.1;
            }
            is_same
        });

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
