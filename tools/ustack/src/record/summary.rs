// SPDX-License-Identifier: GPL-2.0 OR MIT

//! How good a recording is.

use std::collections::BTreeMap;
use std::fmt::Display;

use ustack_events::Loss;
use ustack_probes::wire::Losses;
use ustack_probes::End;
use ustack_process::Unnamed;
use ustack_profile::text::{count, percent};
use ustack_profile::{Ending, Location, Profile};
use ustack_symbols::unnamed;

/// What a profile lacks, beyond what its stacks show.
#[derive(Default)]
pub struct Missing {
    pub records: Losses,
    /// Events that the kernel ran no program for.
    pub skipped: u64,
    /// What the event says that it has missed.
    pub of_event: Vec<Loss>,
    /// Blocks that are shown as leaks, and whose frees may have been lost.
    pub blocks_in_doubt: u64,
    /// Files that did not give their names.
    pub unnamed: BTreeMap<Unnamed, u64>,
}

/// Lists the counts that are not zero.
fn list(counts: impl IntoIterator<Item = (u64, impl Display)>) -> Option<String> {
    let counts = counts.into_iter().filter(|&(number, _)| number > 0);
    let parts: Vec<_> = counts.map(|(n, what)| format!("{n} ({what})")).collect();

    (!parts.is_empty()).then(|| parts.join(", "))
}

/// Each location and how often it was seen as a frame. The label of a stack's ending is not one.
fn frames(profile: &Profile) -> impl Iterator<Item = (&Location, u64)> {
    let mut times = vec![0; profile.locations.len()];

    for stack in &profile.stacks {
        let labels = usize::from(stack.ending.label().is_some());
        for &id in &stack.locations[..stack.locations.len() - labels] {
            times[id as usize] += stack.tally.samples;
        }
    }
    profile.locations.iter().zip(times)
}

/// The lines that close a recording.
pub fn lines(profile: &Profile, missing: &Missing) -> Vec<String> {
    let losses = missing.records;
    let mut by_ending: BTreeMap<Ending, u64> = BTreeMap::new();
    for stack in &profile.stacks {
        *by_ending.entry(stack.ending).or_default() += stack.tally.samples;
    }
    let of = |ending| by_ending.get(&ending).copied().unwrap_or(0);
    let samples: u64 = by_ending.values().sum();
    let with_user = samples - of(Ending::KernelOnly) - of(Ending::Refused);

    let seconds = profile.duration.as_secs_f64();
    let mut first = format!("{} in {seconds:.1} s", count(samples, "sample"));
    if with_user > 0 {
        let whole = of(Ending::Walked(End::OUTERMOST));
        first += &format!(", {} of user stacks whole", percent(whole, with_user));
    }

    let cut = list(by_ending.iter().filter_map(|(ending, &n)| match ending {
        Ending::Walked(end) => Some((n, end.reason()?)),
        _ => None,
    }));
    let without = list([
        (of(Ending::KernelOnly), "kernel threads"),
        (of(Ending::Refused), "task exiting, or out of memory"),
    ]);
    let why_lost = match losses.stacks {
        0 => "user stacks, thread could not be walked",
        _ => "user stacks, buffer full",
    };
    let records = [
        (losses.samples, "samples, buffer full"),
        (of(Ending::Lost), why_lost),
        (losses.notes, "notes of tasks and mappings, buffer full"),
        (losses.frees, "frees, buffer full"),
        (
            missing.blocks_in_doubt,
            "blocks that may have been freed unseen",
        ),
        (losses.returns, "allocations, return not seen"),
        (
            losses.holds,
            "starts of processes or libraries, probed late",
        ),
        (
            missing.skipped,
            "events of any process, CPU already in a BPF program",
        ),
    ];
    let records = records.map(|(number, what)| (number, what.to_owned()));
    let unnamed = missing.unnamed.iter();
    let unnamed = unnamed.map(|(why, &files)| (files, format!("files' names, {}", why.reason())));
    let lost = list(
        records
            .into_iter()
            .chain(missing.of_event.clone())
            .chain(unnamed),
    );

    [
        Some(first),
        cut.map(|cut| format!("cut: {cut}")),
        without.map(|without| format!("no user stack: {without}")),
    ]
    .into_iter()
    .flatten()
    .chain(unnamed::summary(frames(profile)))
    .chain([format!("lost: {}", lost.as_deref().unwrap_or("nothing"))])
    .collect()
}
