// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The functions of programs that a runtime executes.

/// The language of a script's frames.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Language {
    pub name: &'static str,
    /// Its darkest colour in a flame graph, each part below 224, and a word for that colour.
    pub colour: ([u8; 3], &'static str),
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct ScriptFunction {
    pub language: &'static Language,
    pub name: String,
    /// Empty if the function has no source file.
    pub file: String,
}

/// A file's name, with its folder if every package has such a file, as with `json/__init__.py`.
pub(crate) fn short_path(path: &str) -> &str {
    let mut starts = path
        .rmatch_indices('/')
        .map(|(slash, _)| &path[slash + 1..]);

    starts.find(|rest| !rest.starts_with("__")).unwrap_or(path)
}
