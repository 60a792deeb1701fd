// SPDX-License-Identifier: GPL-2.0 OR MIT

//! From the addresses of a recording to the stacks of a profile.

use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use ustack_events::{is_idle, Event, Halves, Idle};
use ustack_probes::KernelSymbols;
use ustack_process::Unnamed;
use ustack_profile::{text, Location, LocationId, Stack, Unit};
use ustack_symbols::{demangled, Namer, Names};

use super::sums::Sums;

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

fn add(locations: &mut Vec<Location>, location: Location) -> LocationId {
    locations.push(location);
    locations.len() as LocationId - 1
}

/// Names the periods of one recording.
pub struct Naming {
    pub event: Arc<dyn Event>,
    pub unit: Unit,
    pub kernel_symbols: KernelSymbols,
    pub namer: Namer,
}

/// The parts of a profile that have names.
pub struct Named {
    pub locations: Vec<Location>,
    pub stacks: Vec<Stack>,
    /// How many files did not give their names, for each reason.
    pub unnamed: BTreeMap<Unnamed, u64>,
}

impl Naming {
    fn in_kernel(&self, address: u64) -> Location {
        let symbol = self.kernel_symbols.around(address);

        Location {
            in_kernel: true,
            ..Location::named(symbol.map_or("[unknown]".into(), |it| demangled(&it)))
        }
    }

    /// Names the places that the rows have, and gives each place's location.
    ///
    /// Others are there too, such as those that scripts' frames have replaced.
    fn name_places(&mut self, sums: &Sums) -> (Names, Vec<LocationId>) {
        let mut ids = vec![LocationId::MAX; sums.places.all().len()];
        let mut used = Vec::new();

        for &place in sums.rows.keys().flat_map(|row| &row.user) {
            if ids[place as usize] == LocationId::MAX {
                ids[place as usize] = used.len() as LocationId;
                used.push(&sums.places[place]);
            }
        }
        (self.namer.name(used), ids)
    }

    /// Waits for work are counted in `idle`, which may want them left out.
    pub fn name(&mut self, sums: Sums, idle: &mut Idle) -> Named {
        let (
            Names {
                mut locations,
                unnamed,
            },
            ids,
        ) = self.name_places(&sums);
        let (mut by_address, mut endings, mut threads) = (
            FxHashMap::default(),
            FxHashMap::default(),
            FxHashMap::default(),
        );
        let mut stacks = Vec::with_capacity(sums.rows.len());

        for (row, seen) in sums.rows {
            let mut kernel = Vec::new();
            for (index, &address) in row.kernel.addresses.iter().enumerate() {
                // All but the first are return addresses.
                let address = address.wrapping_sub((index > 0).into());
                let new = || add(&mut locations, self.in_kernel(address));
                let id = *by_address.entry(address).or_insert_with(new);
                let is_timer = matches!(self.unit, Unit::Ticks(_));

                if is_timer || !kernel.is_empty() || !is_tracing(&locations[id as usize]) {
                    kernel.push(id);
                }
            }
            let mut stack = Halves {
                locations: &mut locations,
                kernel,
                user: row.user,
                for_lock: row.kernel.for_lock,
            };
            stack.user.iter_mut().for_each(|it| *it = ids[*it as usize]);

            let is_idle = self.unit == Unit::Nanoseconds && is_idle(&stack);
            if !self.event.keep(&mut stack) {
                continue;
            }
            if is_idle {
                idle.tally += seen.tally;
                if idle.is_left_out {
                    continue;
                }
            }

            let Halves {
                kernel,
                user: mut frames,
                ..
            } = stack;
            let label = || Some(add(&mut locations, Location::named(row.ending.label()?)));
            let thread = || Arc::<str>::from(text::printable(text::until_zero(&row.kernel.comm)));
            frames.splice(..0, kernel);
            frames.extend(*endings.entry(row.ending).or_insert_with(label));
            stacks.push(Stack {
                thread: threads
                    .entry(row.kernel.comm)
                    .or_insert_with(thread)
                    .clone(),
                locations: frames,
                ending: row.ending,
                tally: seen.tally,
                moments: seen.moments,
                origin: row.origin,
            });
        }
        Named {
            locations,
            stacks,
            unnamed,
        }
    }
}
