// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `ustack-example PID` prints each `fsync()` of a process with its named stack, until Ctrl-C.

use std::time::Duration;

use anyhow::{Context, Result};
use libbpf_rs::{MapCore, ObjectBuilder, RingBufferBuilder};
use ustack_probes::bpf::{Compiled, Plain, Variable};
use ustack_probes::device::load_module;
use ustack_probes::{compiled, generated_types, End, Frame, Joiner, UserStack};
use ustack_process::{Files, Pid, Space};
use ustack_symbols::{Namer, Places};

generated_types!(mod wire = "src");

const OBJECT: &Compiled = compiled!("syncs");

fn print(stack: &UserStack, pid: Pid, files: &mut Files, namer: &mut Namer) {
    // An empty `Space` asks /proc for the mappings that it needs, so they are never stale.
    let mut places = Places::default();
    let ids = places.resolve(&stack.frames, &mut Space::default(), pid, files);

    for location in namer.name(ids.iter().map(|&id| &places[id])).locations {
        for function in location.functions.iter() {
            println!("    {}", location.label(function));
        }
    }
    if let Some(reason) = stack.end.reason() {
        println!("    [cut: {reason}]");
    }
}

fn main() -> Result<()> {
    let pid = std::env::args().nth(1).and_then(|it| it.parse().ok());
    let pid = Pid::find(pid.context("usage: ustack-example PID")?)?;

    load_module("ustack_bpf")?;
    let object = ObjectBuilder::default().open_memory(&OBJECT.0)?.load()?;
    let map = |name: &str| {
        object
            .maps()
            .find(|it| it.name() == name)
            .context("no such map")
    };
    let links = object.progs_mut().map(|program| program.attach());
    let _links = links.collect::<Result<Vec<_>, _>>()?;
    Variable::map(map(".data.pid")?)?.set(pid.visible);

    let (mut files, mut namer) = (Files::default(), Namer::default());
    let mut joined = |fd: u32, calls: u64, stack: Option<&UserStack>| {
        println!("{calls} x fsync({fd})");
        match stack {
            Some(stack) => print(stack, pid, &mut files, &mut namer),
            None => println!("    [stack lost]"),
        }
    };
    let mut joiner = Joiner::default();
    let take = |bytes: &[u8]| {
        let (record, frames) = wire::Record::split(bytes).expect("the programs send no less");
        let (thread, cookie) = (record.tid.into(), record.cookie);

        if record.is_stack == 0 {
            joiner.event(thread, cookie, record.fd, 1, &mut joined);
        } else {
            let (frames, end) = (Frame::array(frames), End(record.end));
            joiner.stack(thread, cookie, UserStack { frames, end }, &mut joined);
        }
        0
    };

    let (records, mut builder) = (map("ring")?, RingBufferBuilder::new());
    builder.add(&records, take)?;
    let ring = builder.build()?;
    println!("tracing process {}", pid.visible);
    loop {
        ring.poll(Duration::MAX)?;
    }
}
