// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Runtimes that ustack cannot read, but that name their code in a perf map if they are asked to.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::SUPPORTED;
use rustc_hash::FxHashMap;
use ustack_profile::{Location, LocationId};

/// The names of its files up to the first dot, the language, and what to do.
const RUNTIMES: [(&[&str], &str, &str); 7] = [
    (
        &["node", "nodejs", "libnode"],
        "JavaScript",
        "run node with --perf-basic-prof --interpreted-frames-native-stack",
    ),
    (
        &["deno"],
        "JavaScript",
        "run deno with --v8-flags=--perf-basic-prof,--interpreted-frames-native-stack",
    ),
    (
        &["libjvm"],
        "Java",
        "use HotSpot 21, or run java with -XX:+PreserveFramePointer -XX:+UnlockDiagnosticVMOptions \
         -XX:+DumpPerfMapAtExit, or with the first and then \"jcmd PID Compiler.perfmap\"",
    ),
    (&["libcoreclr"], ".NET", "set DOTNET_PerfMapEnabled=1"),
    (&["beam"], "Erlang", "run erl with +JPperf true"),
    (
        &["ruby", "libruby", "libruby-3"],
        "Ruby",
        "run ruby 3.3 or later with --yjit-perf, which names compiled methods",
    ),
    (
        &["wasmtime"],
        "WebAssembly",
        "run wasmtime with --profile=perfmap",
    ),
];

fn runtime_of(location: &Location) -> Option<usize> {
    let file = location.binary.as_ref()?.path.rsplit('/').next()?;
    let stem = file.split('.').next()?;

    RUNTIMES
        .iter()
        .position(|(names, ..)| names.contains(&stem))
}

/// 1 for generated code that has a name, -1 for such code without one, and else 0.
fn score(location: &Location) -> i64 {
    let name = location.functions.first().map_or("[", |it| &it.name);

    match name {
        "[generated code]" => -1,
        _ if location.language.is_some() => 1,
        _ if location.binary.is_some() || location.in_kernel || name.starts_with('[') => 0,
        _ => 1,
    }
}

/// A line for each such runtime in `stacks`, unless most of its generated code has names.
pub fn hints<'a>(
    locations: &[Location],
    stacks: impl Iterator<Item = &'a [LocationId]>,
) -> Vec<String> {
    let mut by_binary = FxHashMap::default();
    let rate = |it: &Location| {
        let runtime = by_binary.entry(it.binary.as_ref().map(Arc::as_ptr));
        (*runtime.or_insert_with(|| runtime_of(it)), score(it))
    };
    let rated = Vec::from_iter(locations.iter().map(rate));
    if by_binary.values().all(Option::is_none) {
        return Vec::new();
    }
    let mut scores: BTreeMap<usize, i64> = BTreeMap::new();

    for stack in stacks {
        let frames = stack.iter().map(|&id| rated[id as usize]);
        if let Some(runtime) = frames.clone().find_map(|it| it.0) {
            *scores.entry(runtime).or_default() += frames.map(|it| it.1).sum::<i64>();
        }
    }

    let hint = |(runtime, _): (usize, _)| {
        let (_, language, advice) = RUNTIMES[runtime];
        format!("for {language} names, {advice}")
    };
    // With no generated code at all, a runtime that ustack reads has had nothing to show.
    let is_read = |runtime: usize| {
        SUPPORTED
            .iter()
            .any(|it| it.language.name == RUNTIMES[runtime].1)
    };
    let lacks = |&(runtime, score): &(usize, i64)| score < 0 || (score == 0 && !is_read(runtime));
    scores.into_iter().filter(lacks).map(hint).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use ustack_profile::Binary;

    /// For one stack, which has a frame in `file` and frames of generated code with `names`.
    fn hints_for(file: &str, names: &[&str]) -> String {
        let mut native = Location::named("main");
        native.binary = Some(Arc::new(Binary {
            path: format!("/usr/lib/{file}"),
            ..Binary::default()
        }));
        let generated = names.iter().map(|&name| Location::named(name));
        let locations: Vec<_> = generated.chain([native]).collect();
        let stack = Vec::from_iter(0..locations.len() as LocationId);

        hints(&locations, [&stack[..]].into_iter()).concat()
    }

    #[test]
    fn flags_are_named_until_a_perf_map_gives_the_names() {
        let unnamed = "[generated code]";

        assert!(hints_for("libnode.so.115", &[unnamed]).contains("--perf-basic-prof"));
        assert!(hints_for("node", &[]).contains("--perf-basic-prof"));
        assert!(hints_for("libjvm.so", &[unnamed]).contains("PreserveFramePointer"));
        assert_eq!(hints_for("node", &["JS:f", "JS:g", unnamed]), "");
        assert_eq!(hints_for("libjvm.so", &[]), "");
        assert_eq!(hints_for("nodetool", &[unnamed]), "");
    }
}
