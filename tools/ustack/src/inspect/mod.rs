// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `ustack inspect`: how well a binary can be unwound, and what would improve that.

mod coverage;
mod naming;

use std::cmp::Reverse;
use std::fs;
use std::io::{self, Read, Write};
use std::path::Path;

use anyhow::{bail, Context, Result};
use object::elf::ELFMAG;
use object::{Object, ObjectKind, ObjectSection};

use coverage::{Cover, Coverage, Piece};
use naming::Naming;
use ustack_process::open_regular;
use ustack_profile::text::{self, percent};
use ustack_symbols::arch;
use ustack_symbols::elf::Elf;
use ustack_symbols::lookup;
use ustack_symbols::sources::Image;
use ustack_symbols::Symbols;

const SHOWN: usize = 10;

const ROWS: [(Cover, &str, &str); 6] = [
    (Cover::SFrame, "SFrame", "trusted"),
    (Cover::EhFrame, ".eh_frame", "trusted"),
    (Cover::DebugFrame, ".debug_frame", "trusted"),
    (Cover::FramePointer, "frame pointer", "guessed"),
    (Cover::Nothing, "nothing", "guessed; a stack may end here"),
    (Cover::Damaged, "damaged table", "a stack ends here"),
];

/// What the compiler adds to every binary, without tables.
const START_UP: [&str; 7] = [
    "__do_global_dtors_aux",
    "__x86.get_pc_thunk.bx",
    "__x86.get_pc_thunk.dx",
    "call_weak_fn",
    "deregister_tm_clones",
    "frame_dummy",
    "register_tm_clones",
];
/// More than all of that, for a file that has no names to know it by.
const START_UP_SIZE: u64 = 256;

struct Binary<'a> {
    elf: &'a Elf<'a>,
    symbols: Symbols<'a>,
    naming: Naming,
    coverage: Coverage,
}

impl Binary<'_> {
    /// The name of a piece, unless it is the toolchain's and not the author's.
    fn own_name(&self, piece: &Piece) -> Option<String> {
        let address = self.elf.address_of(piece.bytes.start)?;
        let mut sections = self.elf.0.sections();
        let section = sections.find(|s| address.wrapping_sub(s.address()) < s.size());
        let section = section.as_ref().and_then(|s| s.name().ok()).unwrap_or("");

        if [".init", ".fini", ".plt", ".iplt"]
            .iter()
            .any(|it| section.starts_with(it))
        {
            return None;
        }
        match self.symbols.name(address) {
            Some(name) => (!START_UP.contains(&name.as_str())).then_some(name),
            None => (piece.size() > START_UP_SIZE).then(|| format!("code at {address:#x}")),
        }
    }

    /// The largest pieces that the author could give a better cover.
    fn weak_spots(&self) -> Vec<(&Piece, String)> {
        let is_weak = |piece: &&Piece| match piece.cover {
            Cover::SFrame | Cover::EhFrame | Cover::DebugFrame => false,
            Cover::FramePointer => !self.elf.is_go(),
            Cover::Damaged | Cover::Nothing => true,
        };
        let mut pieces: Vec<_> = self.coverage.pieces.iter().filter(is_weak).collect();

        pieces.sort_by_key(|piece| Reverse(piece.size()));
        let named = |piece| Some((piece, self.own_name(piece)?));
        pieces.into_iter().filter_map(named).take(SHOWN).collect()
    }

    fn advice(&self, has_weak_spots: bool) -> Vec<&'static str> {
        let coverage = &self.coverage;
        let has_tables = [Cover::SFrame, Cover::EhFrame, Cover::DebugFrame]
            .iter()
            .any(|&it| coverage.size(it) > 0);

        let on_stacks = if coverage.is_damaged || coverage.size(Cover::Damaged) > 0 {
            "Some tables are damaged, or beyond the module's limits. Link the file again, and\n\
             check any tool that rewrites it afterwards."
        } else if self.elf.is_go() {
            "Nothing needs doing: Go keeps frame pointers."
        } else if !has_weak_spots {
            "Nothing needs doing: tables cover all but the toolchain's stubs and start-up code."
        } else if has_tables {
            "Compile that code with -fasynchronous-unwind-tables, or give its assembly .cfi\n\
             directives. Failing that, -fno-omit-frame-pointer lets a guess cross it."
        } else {
            "Compile with -fasynchronous-unwind-tables, and do not strip .eh_frame."
        };
        let on_index = "The tables have no sorted index, so the first stack is slow. Link with\n\
                        -Wl,--eh-frame-hdr.";

        [
            Some(on_stacks),
            (coverage.needs_index && coverage.size(Cover::DebugFrame) == 0).then_some(on_index),
            self.naming.advice,
        ]
        .into_iter()
        .flatten()
        .collect()
    }

    fn report(&self, out: &mut impl Write, name: &str, total: u64) -> io::Result<()> {
        write!(out, "{name}: {total} bytes of code")?;
        match self.elf.build_id() {
            Some(id) => writeln!(out, ", build ID {}\n", text::hex(id))?,
            None => writeln!(out, ", no build ID\n")?,
        }
        for (cover, method, worth) in ROWS {
            let size = self.coverage.size(cover);
            if size > 0 || !matches!(cover, Cover::DebugFrame | Cover::Damaged) {
                let share = percent(size, total);
                writeln!(out, "  {method:14}{share:>7}{size:>11} bytes  {worth}")?;
            }
        }

        writeln!(out, "\nNames come from: {}", self.naming.sources)?;

        let weak_spots = self.weak_spots();
        if !weak_spots.is_empty() {
            writeln!(out, "\nThe largest code without a usable table:")?;
        }
        for (piece, name) in &weak_spots {
            writeln!(out, "{:>11} bytes  {name}", piece.size())?;
        }
        writeln!(out, "\n{}", self.advice(!weak_spots.is_empty()).join("\n"))
    }
}

pub fn run(path: &Path) -> Result<()> {
    let found = (!path.exists()).then(|| lookup::binary(path)).flatten();
    let path = found.as_deref().unwrap_or(path);
    let name = text::path(path);
    let cannot_read = || format!("cannot read {name}");
    let real_path = fs::canonicalize(path).with_context(cannot_read)?;
    if !real_path.is_file() {
        bail!("{name} is not a regular file");
    }
    let file = open_regular(&real_path, 0).ok_or_else(io::Error::last_os_error);
    let file = file.with_context(cannot_read)?;
    let not_elf = || format!("{name} is not a valid ELF file");
    let mut magic = Vec::new();
    let read = (&file).take(ELFMAG.len() as u64).read_to_end(&mut magic);
    read.with_context(cannot_read)?;
    if magic.starts_with(b"#!") {
        bail!("{name} is a script; inspect the program that its first line names");
    } else if magic != ELFMAG {
        bail!(not_elf());
    }
    // Only the pages that are looked at are read, however large the file is.
    let image = Image::fetch(&file, &real_path).ok_or_else(io::Error::last_os_error);
    let image = image.with_context(cannot_read)?;

    let sources = image.sources().with_context(not_elf)?;
    let elf = &sources.binary;
    if !arch::WALKED.contains(&elf.0.architecture()) {
        bail!("{name} is not {} code", arch::NAME);
    }
    if !matches!(elf.0.kind(), ObjectKind::Executable | ObjectKind::Dynamic) {
        bail!("{name} is neither a program nor a shared library");
    }

    let symbols = sources.symbols();
    let binary = Binary {
        elf,
        naming: Naming::of(&sources),
        coverage: Coverage::of(&image.binary, elf, &symbols),
        symbols,
    };
    match binary.coverage.pieces.iter().map(Piece::size).sum() {
        0 => bail!("{name} holds no code"),
        total => Ok(binary.report(&mut io::stdout().lock(), &name, total)?),
    }
}
