// SPDX-License-Identifier: GPL-2.0 OR MIT

//! HotSpot 21.

mod code_cache;
mod frames;
mod identity;
mod layout;
mod methods;
mod names;

use std::sync::{Arc, OnceLock};

use super::generated::{Generated, Resume, Unwinder, Unwound};
use super::{Exports, Language, Memory, Recognised, Runtime, Step};
use crate::stack::{End, UserStack};
use layout::{Layout, Tables};
use names::Names;

pub static JAVA: Language = Language {
    name: "Java",
    number: 2,
    colour: ([222, 140, 165], "pink"),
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

impl super::Compiler for Arc<HotSpot> {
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
