// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The table of functions by their shares, for a terminal.

use std::cmp::Reverse;
use std::io::{self, Write};

use rustc_hash::FxHashMap;

use ustack_profile::text::percent;
use ustack_profile::{Function, Location, Profile};

const BY_SELF: usize = 15;
const BY_TOTAL: usize = 10;

#[derive(Default)]
struct Share {
    /// The weight of the stacks that end in the function, and of those that have it anywhere.
    own: u64,
    total: u64,
    /// The last stack that was counted, since a function may be in one many times.
    last_stack: Option<usize>,
}

/// All lines of a script's function count together.
fn name(location: &Location, function: &Function) -> String {
    let function = Function {
        name: function.name.clone(),
        source: function.source.as_ref().map(|(file, _)| (file.clone(), 0)),
    };
    let suffix = if location.in_kernel { " [kernel]" } else { "" };

    location.caption(&function).into_owned() + suffix
}

/// Writes the functions that weigh most themselves, and then the heaviest of their callers.
pub fn write(profile: &Profile, total: u64, out: &mut dyn Write) -> io::Result<()> {
    let mut shares: FxHashMap<String, Share> = FxHashMap::default();

    for (index, stack) in profile.stacks.iter().enumerate() {
        let locations = stack.locations.iter();
        let names = locations.flat_map(|at| at.functions.iter().map(|it| name(at, it)));

        for (depth, name) in names.enumerate() {
            let share = shares.entry(name).or_default();
            if share.last_stack.replace(index) != Some(index) {
                share.total = share.total.saturating_add(stack.tally.weight);
            }
            if depth == 0 {
                share.own = share.own.saturating_add(stack.tally.weight);
            }
        }
    }
    if shares.is_empty() {
        return Ok(());
    }

    let mut rows: Vec<_> = shares.iter().collect();
    rows.sort_by_key(|&(name, share)| (Reverse((share.own, share.total)), name));
    let leaves = rows
        .iter()
        .take(BY_SELF)
        .filter(|row| row.1.own > 0)
        .count();
    rows[leaves..].sort_by_key(|&(name, share)| (Reverse(share.total), name));

    writeln!(out, "  Self   Total  Function")?;
    for (name, share) in rows.into_iter().take(leaves + BY_TOTAL) {
        let (own, total) = (percent(share.own, total), percent(share.total, total));
        writeln!(out, "{own:>6}  {total:>6}  {name}")?;
    }
    writeln!(out)
}
