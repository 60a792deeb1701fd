// SPDX-License-Identifier: GPL-2.0 OR MIT

//! HotSpot 21.

mod code_cache;
mod frames;
mod identity;
mod layout;
mod methods;
mod names;

use std::sync::{Arc, OnceLock};

use crate::generated::{Generated, Resume, Unwound};
use crate::{Exports, Language, Memory, Recognised, Runtime, Step, Support};
use layout::Tables;
use names::Names;
use ustack_probes::bpf::Plain;
use ustack_probes::{compiled, generated_types, End, UserStack};
use wire::JavaLayout as Layout;

generated_types!(mod wire = "java");

static JAVA: Language = Language {
    name: "Java",
    colour: ([222, 140, 165], "pink"),
};

pub const SUPPORT: Support = Support {
    language: &JAVA,
    command: "java",
    program: compiled!("java"),
    recognise,
    decode: |_| None,
};

/// One build. Its tables are filled in when a process starts, so the first to do that is asked.
struct HotSpot {
    tables: Tables,
    layout: OnceLock<Layout>,
}

fn recognise(exports: &Exports) -> Option<Recognised> {
    exports.find("gHotSpotVMStructs")?;
    let build = |tables| HotSpot {
        tables,
        layout: OnceLock::new(),
    };

    Some(Recognised {
        evaluator: None,
        runtime: Tables::of(exports).map(|it| Process::new(Arc::new(build(it)), 0) as _),
    })
}

struct Process {
    build: Arc<HotSpot>,
    bias: u64,
    names: Names,
}

impl Process {
    fn new(build: Arc<HotSpot>, bias: u64) -> Box<Self> {
        Box::new(Self {
            build,
            bias,
            names: Names::new(bias),
        })
    }

    fn learn_layout(&self, memory: Option<&Memory>) -> Option<&Layout> {
        if self.build.layout.get().is_none() {
            let layout = self.build.tables.read(memory?, self.bias)?;
            let _ = self.build.layout.set(layout);
        }
        self.build.layout.get()
    }
}

impl Runtime for Process {
    fn for_process(&self, bias: u64) -> Box<dyn Runtime> {
        Self::new(self.build.clone(), bias)
    }

    fn layout(&self, memory: Option<&Memory>) -> Option<Vec<u8>> {
        Some(self.learn_layout(memory)?.as_bytes().into())
    }

    fn unwind(
        &self,
        memory: &Memory,
        native: &UserStack,
        pointers: &[u64],
        resume: &mut Resume,
    ) -> Option<(Vec<Unwound>, End)> {
        let cache =
            code_cache::CodeCache::open(memory, self.learn_layout(Some(memory))?, self.bias)?;

        frames::unwind(&cache, native, pointers, resume)
    }

    fn calls(&mut self, memory: Option<&Memory>, code: &Generated) -> Option<Vec<Step>> {
        self.names.calls(memory, self.build.layout.get()?, code)
    }
}
