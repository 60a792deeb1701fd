// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Inlined calls and source lines.

use std::fs::File;
use std::iter;
use std::panic::{catch_unwind, AssertUnwindSafe};

use blazesym::symbolize::source::{Elf, Source};
use blazesym::symbolize::{CodeInfo, Input, Symbolizer};

use crate::process::path_of;
use crate::profile::Function;
use crate::text;

pub struct Dwarf {
    symbolizer: Symbolizer,
    source: Source<'static>,
}

fn function(name: &str, code: Option<&CodeInfo>) -> Function {
    Function {
        name: text::demangled(name.as_bytes()),
        source: code.and_then(|code| Some((text::path(&code.to_path()), code.line?))),
    }
}

impl Dwarf {
    /// `file` must stay open while this is used.
    pub fn new(file: &File) -> Self {
        Self {
            symbolizer: Symbolizer::builder()
                .enable_auto_reload(false)
                .enable_demangling(false)
                .build(),
            source: Source::Elf(Elf::new(path_of(file))),
        }
    }

    /// The functions at `address`, innermost first. Damaged information yields none.
    pub fn functions(&self, address: u64) -> Vec<Function> {
        let look_up = AssertUnwindSafe(|| {
            let input = Input::VirtOffset(address);
            let found = self.symbolizer.symbolize_single(&self.source, input).ok()?;
            let symbol = found.into_sym()?;
            let inlined = symbol.inlined.iter().rev();

            Some(
                inlined
                    .map(|call| function(&call.name, call.code_info.as_ref()))
                    .chain(iter::once(function(
                        &symbol.name,
                        symbol.code_info.as_deref(),
                    )))
                    .filter(|function| !function.name.is_empty())
                    .collect(),
            )
        });

        catch_unwind(look_up).ok().flatten().unwrap_or_default()
    }
}
