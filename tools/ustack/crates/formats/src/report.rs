// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The heaviest functions and stacks, for a terminal.

use std::cmp::Reverse;
use std::io::{self, Write};
use std::time::Duration;

use indicatif::HumanBytes;

use super::folded::{ByNames, KERNEL_SUFFIX};
use super::functions;
use ustack_profile::text::{count, percent};
use ustack_profile::{Profile, Tally, Unit};

const SHOWN: usize = 10;

fn amount(unit: Unit, tally: Tally) -> String {
    match unit {
        Unit::Ticks(_) => count(tally.samples, "sample"),
        Unit::Hits => count(tally.samples, "hit"),
        Unit::Bytes => {
            let blocks = count(tally.samples, "block");
            format!("{} in {blocks}", HumanBytes(tally.weight))
        }
        Unit::Nanoseconds => {
            let time = Duration::from_nanos(tally.weight);
            format!("{time:.1?} in {}", count(tally.samples, "wait"))
        }
    }
}

pub fn write(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    let ByNames { names, mut stacks } = ByNames::of(profile);
    let name = |&index: &u32| &names[index as usize];
    stacks.sort_by_key(|(_, tally)| Reverse(tally.weight));
    let weight = |stacks: &[(_, Tally)]| {
        let weights = stacks.iter().map(|(_, tally)| tally.weight);
        weights.fold(0, u64::saturating_add)
    };
    let total = weight(&stacks);
    let (shown, rest) = stacks.split_at(stacks.len().min(SHOWN));

    functions::write(profile, total, out)?;
    for (path, tally) in shown {
        let (share, amount) = (percent(tally.weight, total), amount(profile.unit, *tally));
        writeln!(out, "{share}  {amount}  {}", name(&path[0]))?;
        for name in path[1..].iter().rev().map(name) {
            match name.strip_suffix(KERNEL_SUFFIX) {
                Some(name) => writeln!(out, "    {name} [kernel]")?,
                None => writeln!(out, "    {name}")?,
            }
        }
        writeln!(out)?;
    }
    if !rest.is_empty() {
        let (share, others) = (percent(weight(rest), total), rest.len() as u64);
        let others = count(others, "lighter stack");
        writeln!(out, "{share}  in {others}; -o FILE keeps them all")?;
    }
    Ok(())
}
