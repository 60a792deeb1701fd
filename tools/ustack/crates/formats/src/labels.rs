// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What pprof and OTLP say of whose each sample is.

use ustack_profile::Stack;

pub const CONTAINER_ID: &str = "container.id";

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Value<'a> {
    Text(&'a str),
    Number(u32),
}

pub struct Label<'a> {
    pub in_pprof: &'static str,
    /// From OpenTelemetry's semantic conventions.
    pub in_otlp: &'static str,
    pub value: Value<'a>,
}

pub fn container(stack: &Stack) -> Option<&str> {
    stack.origin.as_ref()?.cgroup.as_ref()?.container.as_deref()
}

/// The labels that have a value.
pub fn of(stack: &Stack) -> impl Iterator<Item = Label<'_>> {
    let origin = stack.origin.as_deref();
    let id = |id: Option<u32>| id.filter(|&id| id != 0).map(Value::Number);
    let (pid, tid) = (origin.map(|it| it.pid), origin.map(|it| it.tid));
    let program = origin.and_then(|it| Some(Value::Text(it.program.as_ref()?)));
    let cgroup = origin.and_then(|it| Some(Value::Text(&it.cgroup.as_ref()?.path)));
    let container = container(stack).map(Value::Text);

    [
        ("thread", "thread.name", Some(Value::Text(&stack.thread))),
        ("pid", "process.pid", id(pid)),
        ("tid", "thread.id", id(tid)),
        ("program", "process.executable.path", program),
        ("cgroup", "process.linux.cgroup", cgroup),
        ("container_id", CONTAINER_ID, container),
    ]
    .into_iter()
    .filter_map(|(in_pprof, in_otlp, value)| {
        Some(Label {
            in_pprof,
            in_otlp,
            value: value?,
        })
    })
}
