// SPDX-License-Identifier: GPL-2.0 OR MIT

//! HotSpot 21.

mod code_cache;
mod frames;
mod identity;
mod layout;
mod methods;
mod names;

use std::sync::{Arc, OnceLock};

use crate::generated::{Generated, Resume, Unwinder, Unwound};
use crate::{Exports, Language, Memory, Recognised, Runtime, Step, Support};
use layout::{Layout, Tables};
use names::Names;
use ustack_probes::{End, UserStack};

static JAVA: Language = Language {
    name: "Java",
    colour: ([222, 140, 165], "pink"),
};

pub const SUPPORT: Support = Support {
    language: &JAVA,
    number: 2,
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
        runtime: Tables::of(exports).map(|it| Runtime::Compiler(Box::new(Arc::new(build(it))))),
    })
}

struct Process {
    build: Arc<HotSpot>,
    bias: u64,
    names: Names,
}

impl crate::Compiler for Arc<HotSpot> {
    fn layout(&self) -> Option<Vec<u64>> {
        self.layout.get().map(Layout::words)
    }

    fn unwinder(&self, bias: u64) -> Box<dyn Unwinder> {
        Box::new(Process {
            build: self.clone(),
            bias,
            names: Names::new(bias),
        })
    }
}

impl Unwinder for Process {
    fn learn_layout(&self, memory: &Memory) -> Option<()> {
        if self.build.layout.get().is_none() {
            let layout = self.build.tables.read(memory, self.bias)?;
            let _ = self.build.layout.set(layout);
        }
        Some(())
    }

    fn unwind(
        &self,
        memory: &Memory,
        native: &UserStack,
        pointers: &[u64],
        resume: &mut Resume,
    ) -> Option<(Vec<Unwound>, End)> {
        self.learn_layout(memory)?;
        let cache = code_cache::CodeCache::open(memory, self.build.layout.get()?, self.bias)?;

        frames::unwind(&cache, native, pointers, resume)
    }

    fn calls(&mut self, memory: Option<&Memory>, code: &Generated) -> Option<Vec<Step>> {
        self.names.calls(memory, self.build.layout.get()?, code)
    }
}
