// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Hits of a tracepoint, and calls of a function in the kernel.

use std::path::Path;
use std::sync::Arc;
use std::{fmt, fs};

use anyhow::{anyhow, bail, Context, Result};
use libbpf_rs::{Link, ProgramMut};
use ustack_probes::wire::Scope;
use ustack_probes::{Plan, Recorder};
use ustack_profile::{text, Unit};

use crate::uprobes::tracefs::MOUNTS as TRACEFS;
use crate::{objects, pair, Event, Found, Source, Syntax};

pub const TRACEPOINT: Syntax = Syntax {
    form: "CATEGORY:TRACEPOINT",
    help: "hits of a kernel tracepoint",
    parse: |text| {
        let (category, name) = pair(text).filter(|_| !text.contains('/'))?;
        Some(Ok(Arc::new(Hit::Tracepoint { category, name })))
    },
};

pub const KPROBE: Syntax = Syntax {
    form: "kprobe:FUNCTION",
    help: "calls of a function in the kernel",
    parse: |text| match text.strip_prefix("kprobe:")? {
        "" => Some(Err("a kprobe is written kprobe:FUNCTION")),
        function => Some(Ok(Arc::new(Hit::Kprobe(function.into())))),
    },
};

#[derive(Clone)]
enum Hit {
    Tracepoint { category: String, name: String },
    Kprobe(String),
}

impl fmt::Display for Hit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tracepoint { category, name } => write!(f, "{category}:{name}"),
            Self::Kprobe(function) => write!(f, "kprobe:{function}"),
        }
    }
}

fn find_tracepoint(category: &str, name: &str) -> Result<()> {
    let mut folders = TRACEFS.iter().map(|mount| Path::new(mount).join("events"));
    let events = folders
        .find(|events| events.is_dir())
        .with_context(|| format!("tracepoints need tracefs, mounted at {}", TRACEFS[0]))?;

    if !events.join(category).join(name).join("id").exists() {
        let events = events.display();
        bail!("unknown event {category}:{name}; {events} has this kernel's tracepoints");
    }
    Ok(())
}

fn attach_kprobe(program: &ProgramMut, function: &str) -> Result<Link> {
    let name = text::printable(function.as_bytes());

    program.attach_kprobe(false, function).map_err(|error| {
        let symbols = fs::read_to_string("/proc/kallsyms").unwrap_or_default();
        let names = symbols.lines().map(|line| line.split_whitespace().nth(2));

        match names.filter(|&it| it == Some(function)).count() {
            0 => {
                anyhow!("the kernel has no function {name}, or has inlined it; see /proc/kallsyms")
            }
            1 => anyhow::Error::new(error).context(format!("the kernel will not probe {name}")),
            count => anyhow!("cannot probe {name}: the kernel has {count} functions of that name"),
        }
    })
}

impl Hit {
    fn program(&self) -> &'static str {
        match self {
            Self::Tracepoint { .. } => "on_tracepoint",
            Self::Kprobe(_) => "on_kprobe",
        }
    }
}

impl Event for Hit {
    fn unit(&self, _: u32) -> Unit {
        Unit::Hits
    }

    fn find(&self, _: u32, _: Scope) -> Result<Found> {
        if let Self::Tracepoint { category, name } = self {
            find_tracepoint(category, name)?;
        }
        Ok(Found::new(
            Plan::new(objects!("hits"), &[self.program()]),
            self.clone(),
        ))
    }

    fn advice_on_skips(&self) -> Option<String> {
        let call = self
            .to_string()
            .strip_prefix("syscalls:sys_enter_")?
            .to_owned();
        let arch = if cfg!(target_arch = "aarch64") {
            "arm64"
        } else {
            "x64"
        };

        Some(format!(
            "to count every call, use -e kprobe:__{arch}_sys_{call}"
        ))
    }
}

impl Source for Hit {
    fn start(&mut self, recorder: &mut Recorder) -> Result<()> {
        let program = recorder.program(self.program());
        let link = match &*self {
            Self::Tracepoint { category, name } => (program.attach_tracepoint(category, name))
                .with_context(|| format!("cannot attach to {self}"))?,
            Self::Kprobe(function) => attach_kprobe(&program, function)?,
        };

        recorder.keep(link);
        Ok(())
    }
}
