// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Opening a BPF object with an excerpt of the kernel's types.
//!
//! libbpf searches all of the kernel's BTF once for each structure whose fields a program reads,
//! which would be a third of the tool's start. The excerpt has only those structures. Its type IDs
//! are not the kernel's and its enums are empty, so programs ask it only about fields.

use std::ffi::CString;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsRawFd, FromRawFd};
use std::ptr::NonNull;

use anyhow::{Context, Result};
use libbpf_rs::libbpf_sys::{self as sys, *};
use libbpf_rs::OpenObject;
use memmap2::MmapOptions;
use object::{Object, ObjectSection};
use rustc_hash::{FxHashMap, FxHashSet};
use ustack_profile::text::until_zero;

use crate::bpf::{Compiled, Plain};

/// The magic number, the version and the flags.
const SIGNATURE: u32 = 0x0001_eb9f;
const HEADER_WORDS: usize = 6;

/// The format is in the kernel's `Documentation/bpf/btf.rst`.
struct Btf<'a> {
    /// By ID. Each has a name, a kind with a count, a size or another type, and its kind's words.
    types: Vec<&'a [u32]>,
    strings: &'a [u8],
}

fn kind(it: &[u32]) -> u32 {
    (it[1] >> 24) & 0x7f
}

impl<'a> Btf<'a> {
    /// Returns `None` if it has a kind of type that is newer than this code.
    fn parse(bytes: &'a [u8]) -> Option<Self> {
        let (header, _) = <[u32; HEADER_WORDS]>::split(bytes).filter(|it| it.0[0] == SIGNATURE)?;
        let section = |at: usize| {
            let start = header[1] as usize + header[at] as usize;
            bytes.get(start..start + header[at + 1] as usize)
        };
        let mut rest: &[u32] = bytemuck::try_cast_slice(section(2)?).ok()?;
        let mut types = vec![&[0; 3][..]];

        while rest.len() >= 3 {
            let count = rest[1] as usize & 0xff_ffff;
            let more = match kind(rest) {
                BTF_KIND_INT | BTF_KIND_VAR | BTF_KIND_DECL_TAG => 1,
                BTF_KIND_ARRAY => 3,
                BTF_KIND_ENUM | BTF_KIND_FUNC_PROTO => 2 * count,
                BTF_KIND_STRUCT | BTF_KIND_UNION | BTF_KIND_DATASEC | BTF_KIND_ENUM64 => 3 * count,
                ..=BTF_KIND_ENUM64 => 0,
                _ => return None,
            };
            types.push(rest.get(..3 + more)?);
            rest = &rest[3 + more..];
        }
        Some(Self {
            types,
            strings: section(4)?,
        })
    }

    fn string(&self, offset: u32) -> &'a [u8] {
        until_zero(&self.strings[offset as usize..])
    }

    /// The IDs and names of the structures.
    fn structures(&self) -> impl Iterator<Item = (u32, &'a [u8])> + '_ {
        let all = (0..).zip(&self.types);

        all.filter(|(_, it)| kind(it) == BTF_KIND_STRUCT && it[0] != 0)
            .map(|(id, it)| (id, self.string(it[0])))
    }
}

struct Excerpt<'a> {
    from: Btf<'a>,
    new_ids: FxHashMap<u32, u32>,
    words: Vec<u32>,
    strings: Vec<u8>,
}

impl Excerpt<'_> {
    fn copy_string(&mut self, offset: u32) -> u32 {
        let start = self.strings.len() as u32;

        self.strings.extend(self.from.string(offset));
        self.strings.push(0);
        if offset == 0 {
            0
        } else {
            start
        }
    }

    /// Copies a type and those that it contains, and returns its new ID.
    fn copy_type(&mut self, id: u32) -> u32 {
        if let Some(&new_id) = self.new_ids.get(&id) {
            return new_id;
        }
        let mut it = self.from.types[id as usize].to_vec();

        match kind(&it) {
            BTF_KIND_TYPEDEF..=BTF_KIND_RESTRICT | BTF_KIND_TYPE_TAG => {
                return self.copy_type(it[2])
            }
            // Any pointer matches any other, so this one is to void.
            BTF_KIND_PTR => it[2] = 0,
            BTF_KIND_ENUM | BTF_KIND_ENUM64 => it = vec![it[0], it[1] & !0xff_ffff, it[2]],
            BTF_KIND_ARRAY => (it[3], it[4]) = (self.copy_type(it[3]), self.copy_type(it[4])),
            BTF_KIND_STRUCT | BTF_KIND_UNION => {
                for field in it[3..].chunks_mut(3) {
                    (field[0], field[1]) = (self.copy_string(field[0]), self.copy_type(field[1]));
                }
            }
            _ => {}
        }
        it[0] = self.copy_string(it[0]);
        self.words.extend(it);
        let new_id = self.new_ids.len() as u32;
        self.new_ids.insert(id, new_id);
        new_id
    }
}

/// The BTF of those structures of the `kernel` that have the name of one in `program`.
fn excerpt(kernel: &[u8], program: &[u8]) -> Option<Vec<u8>> {
    let wanted: FxHashSet<_> = Btf::parse(program)?.structures().map(|it| it.1).collect();
    let mut excerpt = Excerpt {
        from: Btf::parse(kernel)?,
        new_ids: FxHashMap::from_iter([(0, 0)]),
        words: Vec::new(),
        strings: vec![0],
    };

    let found = excerpt.from.structures().filter(|it| wanted.contains(it.1));
    for (id, _) in Vec::from_iter(found) {
        excerpt.copy_type(id);
    }
    let types: &[u8] = bytemuck::cast_slice(&excerpt.words);
    let (size, strings) = (types.len() as u32, excerpt.strings.len() as u32);
    let header = [SIGNATURE, 4 * HEADER_WORDS as u32, 0, size, size, strings];
    Some([header.as_bytes(), types, &excerpt.strings].concat())
}

/// A file with the excerpt for `object`. Without one, libbpf takes the kernel's whole BTF.
fn excerpt_file(object: &Compiled) -> Option<File> {
    let elf = object::File::parse(&object.0).ok()?;
    let kernel = File::open("/sys/kernel/btf/vmlinux").ok()?;
    // SAFETY: The kernel's BTF never changes.
    let kernel = unsafe { MmapOptions::new().map_copy_read_only(&kernel) }.ok()?;
    let bytes = excerpt(&kernel, elf.section_by_name(".BTF")?.data().ok()?)?;

    // SAFETY: The name is a C string.
    let fd = unsafe { libc::memfd_create(c"btf".as_ptr(), libc::MFD_CLOEXEC) };
    // SAFETY: The descriptor is new, and so ours.
    let mut file = (fd >= 0).then(|| unsafe { File::from_raw_fd(fd) })?;
    file.write_all(&bytes).ok().map(|()| file)
}

/// Opens `object`, lets `prepare` set it up, and loads it.
pub(crate) fn load(
    object: &Compiled,
    prepare: impl FnOnce(&mut OpenObject) -> Result<()>,
) -> Result<libbpf_rs::Object> {
    let file = excerpt_file(object);
    let path = |it: &File| CString::new(format!("/proc/self/fd/{}", it.as_raw_fd())).ok();
    let path = file.as_ref().and_then(path);
    let options = sys::bpf_object_open_opts {
        sz: size_of::<sys::bpf_object_open_opts>() as u64,
        btf_custom_path: path.as_ref().map_or(std::ptr::null(), |it| it.as_ptr()),
        ..Default::default()
    };

    let (bytes, size) = (object.0.as_ptr().cast(), object.0.len() as u64);
    // SAFETY: The bytes outlast the loading, and `options` states its own size.
    let open = unsafe { sys::bpf_object__open_mem(bytes, size, &options) };
    let open = NonNull::new(open).ok_or_else(io::Error::last_os_error)?;
    // SAFETY: The object is new, and so ours.
    let mut open = unsafe { OpenObject::from_ptr(open) };
    prepare(&mut open)?;
    open.load().context(crate::recorder::REFUSED)
}
