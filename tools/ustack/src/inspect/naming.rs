// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Where a binary's names come from, and what would add more.

use object::Object;

use ustack_symbols::debuginfod;
use ustack_symbols::sources::Sources;

pub struct Naming {
    pub sources: String,
    pub advice: Option<&'static str>,
}

impl Naming {
    pub fn of(sources: &Sources) -> Self {
        let binary = &sources.binary;
        let has_symbols = binary.0.symbol_table().is_some();
        let (has_mini, has_go) = (sources.mini_debug_info.is_some(), sources.go.is_some());
        let is_complete = !sources.is_stripped || has_mini || has_go;
        let debug_has_dwarf = sources.debug.as_ref().map(|debug| debug.has_dwarf());
        let link = sources.with_dwarf().and_then(|elf| elf.supplement_link());

        let all = [
            (has_symbols, "its symbols"),
            (binary.has_dwarf(), "its DWARF"),
            (has_mini, "the symbols in .gnu_debugdata"),
            (has_go, "Go's table, with lines and inlined calls"),
            (debug_has_dwarf == Some(false), "a debug file's symbols"),
            (debug_has_dwarf == Some(true), "a debug file with DWARF"),
            (sources.supplement.is_some(), "DWARF shared by dwz"),
        ];
        let found: Vec<_> = all.iter().filter(|it| it.0).map(|it| it.1).collect();

        let advice = if link.is_some() && sources.supplement.is_none() {
            Some("Part of its DWARF is in a file made by dwz, which is missing. Inlined calls need it.")
        } else if is_complete {
            None
        } else if binary.build_id().is_none() && binary.debug_link().is_none() {
            Some("The file is stripped, and nothing leads to a debug file. Build it again unstripped.")
        } else if debuginfod::is_enabled() || binary.build_id().is_none() {
            Some(
                "The file is stripped. For the names of all its functions, install its debug file.",
            )
        } else {
            Some(
                "The file is stripped. For the names of all its functions, install its debug file,\n\
                 or set DEBUGINFOD_URLS to a server that has it.",
            )
        };
        Self {
            sources: match found[..] {
                [] => "its exported symbols alone".into(),
                _ => found.join("; "),
            },
            advice,
        }
    }
}
