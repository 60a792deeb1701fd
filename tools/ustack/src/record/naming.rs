// SPDX-License-Identifier: GPL-2.0 OR MIT

//! From the addresses of a recording to the stacks of a profile.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::join::Joiner;
use super::probes::Probes;
use super::Event;
use ustack_events::idle::{is_idle, Idle};
use ustack_events::locks;
use ustack_profile::text;
use ustack_profile::{Location, Stack};
use ustack_symbols::Names;

/// The beginnings of the names of functions that are on a stack only because it is traced.
const TRACING: &[&str] = &[
    "__bpf_get_stack",
    "__bpf_trace_",
    "__do_trace_",
    "__traceiter_",
    "bpf_get_stack",
    "bpf_prog_",
    "bpf_trace_run",
    "perf_syscall_",
    "perf_trace_",
    "syscall_trace_enter",
    "trace_",
];

fn is_tracing(location: &Location) -> bool {
    let name = &location.functions[0].name;

    TRACING.iter().any(|beginning| name.starts_with(beginning))
}

pub fn name(
    joiner: &Joiner,
    names: &Names,
    probes: &Probes,
    event: &Event,
    idle: &mut Idle,
) -> Vec<Stack> {
    let mut kernel_names = FxHashMap::default();
    let mut in_kernel = |(index, &address): (usize, &u64)| {
        // All but the first are return addresses.
        let address = address.wrapping_sub((index > 0).into());
        let name = || Location {
            in_kernel: true,
            ..Location::named(probes.kernel_function(address))
        };
        Rc::clone(kernel_names.entry(address).or_insert_with(|| name().into()))
    };
    let mut endings = FxHashMap::default();
    let mut stacks = Vec::new();

    for (user_side, kernel_sides) in &joiner.stacks {
        let ending = user_side.ending;
        let label = || ending.label().map(|label| Rc::new(Location::named(label)));
        let label = endings.entry(ending).or_insert_with(label);

        for (kernel_side, seen) in kernel_sides {
            let addresses = kernel_side.addresses.iter().enumerate();
            let mut locations: Vec<_> = addresses
                .map(&mut in_kernel)
                .skip_while(|location| *event != Event::Cpu && is_tracing(location))
                .collect();
            let places = user_side.places.iter();
            let mut user: Vec<_> = places.map(|place| names.location(place).clone()).collect();

            let is_idle = event.is_wait() && is_idle(&locations, &user);
            if *event == Event::Lock
                && !locks::trim(&mut locations, &mut user, kernel_side.for_lock)
            {
                continue;
            }
            if is_idle {
                idle.tally += seen.tally;
                if idle.is_left_out {
                    continue;
                }
            }
            locations.append(&mut user);
            locations.extend(label.clone());
            stacks.push(Stack {
                thread: text::printable(text::until_zero(&kernel_side.comm)),
                locations,
                ending,
                tally: seen.tally,
                moments: seen.moments.clone(),
                origin: user_side.origin.clone(),
            });
        }
    }
    stacks
}
