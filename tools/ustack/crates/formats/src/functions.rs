// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The table of functions by their shares, for a terminal.

use std::cmp::Reverse;
use std::io::{self, Write};

use ustack_profile::text::percent;
use ustack_profile::{Function, Location, Profile};

use crate::table::Table;

const BY_SELF: usize = 15;
const BY_TOTAL: usize = 10;

#[derive(Clone, Default)]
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
    let mut table = Table::<String>::default();
    let of_location =
        |at: &Location| Vec::from_iter(at.functions.iter().map(|it| table.index(&name(at, it))));
    let by_location: Vec<_> = profile.locations.iter().map(of_location).collect();
    let names = table.into_vec();
    let mut shares = vec![Share::default(); names.len()];

    for (index, stack) in profile.stacks.iter().enumerate() {
        let functions = stack
            .locations
            .iter()
            .flat_map(|&id| &by_location[id as usize]);

        for (depth, &function) in functions.enumerate() {
            let share = &mut shares[function as usize];
            if share.last_stack.replace(index) != Some(index) {
                share.total = share.total.saturating_add(stack.tally.weight);
            }
            if depth == 0 {
                share.own = share.own.saturating_add(stack.tally.weight);
            }
        }
    }
    let rows = names.iter().zip(&shares);
    let mut rows: Vec<_> = rows
        .filter(|(_, share)| share.last_stack.is_some())
        .collect();
    if rows.is_empty() {
        return Ok(());
    }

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
