// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Finding a binary's separate debug file, in the places where gdb would.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::elf::Elf;
use super::mmap;
use ustack_process::{open_regular, under};
use ustack_profile::text;

const DEBUG_FOLDER: &str = "usr/lib/debug";

/// Each root folder that the binary may be under, with the binary's folder as seen from it.
///
/// Any folder above it may be that of a container which has since gone.
fn views<'a>(folder: &'a Path, roots: &'a [PathBuf]) -> impl Iterator<Item = (&'a Path, &'a Path)> {
    let above = folder.ancestors();

    roots
        .iter()
        .map(move |root| (root.as_path(), folder))
        .chain(above.filter_map(|above| Some((above, folder.strip_prefix(above).ok()?))))
}

fn by_build_id(id: &[u8], folder: &Path, roots: &[PathBuf]) -> Vec<PathBuf> {
    let (first, rest) = id.split_at(id.len().min(1));
    let (first, rest) = (text::hex(first), text::hex(rest));
    let name = format!("{DEBUG_FOLDER}/.build-id/{first}/{rest}.debug");

    views(folder, roots)
        .map(|(root, _)| root.join(&name))
        .collect()
}

fn by_link(name: &OsStr, folder: &Path, roots: &[PathBuf]) -> Vec<PathBuf> {
    let beside = std::iter::once(folder.into())
        .chain(roots.iter().map(|root| under(root, folder)))
        .flat_map(|folder: PathBuf| [folder.join(".debug"), folder]);
    let central =
        views(folder, roots).map(|(root, folder)| under(&root.join(DEBUG_FOLDER), folder));

    beside.chain(central).map(|it| it.join(name)).collect()
}

/// A file, and the path that it was opened by.
type Found = Option<(File, PathBuf)>;

fn first(paths: impl Iterator<Item = PathBuf>, belongs: impl Fn(&[u8]) -> bool) -> Found {
    paths
        .filter_map(|path| Some((open_regular(&path, 0)?, path)))
        .find(|(file, _)| mmap::map(file).is_some_and(|bytes| belongs(&bytes)))
}

fn debug_file(file: &File, path: &Path, roots: &[PathBuf]) -> Found {
    let bytes = mmap::map(file)?;
    let binary = Elf::parse(&bytes).filter(|binary| !binary.has_dwarf())?;
    let (id, link) = (binary.build_id(), binary.debug_link());
    let folder = path.parent()?;

    let belongs = |debug: &[u8]| match (id, link) {
        // A link may well name the binary itself.
        _ if debug == &*bytes => false,
        (Some(_), _) => Elf::parse(debug).is_some_and(|debug| debug.build_id() == id),
        (None, _) if Elf::parse(debug).is_none() => false,
        (None, link) => {
            let mut crc = flate2::Crc::new();
            crc.update(debug);
            link.is_some_and(|(_, sum)| sum == crc.sum())
        }
    };
    let by_id = id.map(|id| by_build_id(id, folder, roots));
    let by_name = link.map(|(name, _)| by_link(OsStr::from_bytes(name), folder, roots));

    first(by_id.into_iter().chain(by_name).flatten(), belongs)
}

/// The file that `dwz` has moved part of the DWARF of `file` to. `folder` is that of the binary.
fn supplement(file: &File, path: &Path, folder: &Path, roots: &[PathBuf]) -> Found {
    let bytes = mmap::map(file)?;
    let (name, id) = Elf::parse(&bytes)?.supplement_link()?;
    let name = Path::new(OsStr::from_bytes(name));

    // A relative name counts from where the file really is, and `.build-id` may hold only links.
    let beside = path.parent()?;
    let target = fs::read_link(path).ok().map(|target| beside.join(target));
    let homes = target.iter().filter_map(|it| it.parent()).chain([beside]);
    let paths = (homes.map(|home| home.join(name)))
        .chain(views(folder, roots).map(|(root, _)| under(root, name)))
        .chain(name.file_name().map(|name| beside.join(name)))
        .chain(by_build_id(id, folder, roots));

    first(paths, |bytes| {
        Elf::parse(bytes).is_some_and(|elf| elf.supplement_id() == Some(id))
    })
}

/// The debug file of `file`, and the supplement to its DWARF.
///
/// `file` was found at `path`, by a process whose root is one of `roots`.
pub fn find(file: &File, path: &Path, roots: &[PathBuf]) -> [Found; 2] {
    let debug = debug_file(file, path, roots);
    let (with_dwarf, at) = debug.as_ref().map_or((file, path), |(it, at)| (it, at));
    let supplement = (path.parent()).and_then(|folder| supplement(with_dwarf, at, folder, roots));

    [debug, supplement]
}
