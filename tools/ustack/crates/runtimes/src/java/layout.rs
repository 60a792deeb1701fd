// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Where HotSpot keeps things, by the tables that it exports for debuggers.
//!
//! The names in those tables, and the addresses of variables, are in the file. Offsets are filled
//! in when the library is loaded, so they are read from a process.

use rustc_hash::FxHashMap;

use super::Layout;
use crate::{Exports, Memory};

/// The layouts of what the tables leave out, such as frames, are those of this release.
const RELEASE: u32 = 21;
/// The size of an entry in `gHotSpotVMStructs` and in `gHotSpotVMTypes`.
const FIELD_ENTRY: u64 = 48;
const TYPE_ENTRY: u64 = 40;
/// Where either has its offset or size, and where a variable has its address.
const VALUE: u64 = 32;
const ADDRESS: u64 = 40;
const MAX_ENTRIES: u64 = 4096;

macro_rules! layout {
    ($($field:ident = $name:literal,)*) => {
        impl Layout {
            const NAMES: &[&str] = &[$($name,)*];

            fn from_words(mut words: impl Iterator<Item = Option<u64>>) -> Option<Self> {
                Some(Self { $($field: words.next()??,)* })
            }
        }
    };
}

// Each is the address of a variable as it was linked, the offset of a field, or a type's size.
layout! {
    heaps = "CodeCache::_heaps",
    cache_low = "CodeCache::_low_bound",
    cache_high = "CodeCache::_high_bound",
    interpreter = "AbstractInterpreter::_code",
    entry_return = "StubRoutines::_call_stub_return_address",
    array_length = "GrowableArrayBase::_len",
    array_data = "GrowableArray<int>::_data",
    heap_memory = "CodeHeap::_memory",
    heap_segments = "CodeHeap::_segmap",
    heap_shift = "CodeHeap::_log2_segment_size",
    space_low = "VirtualSpace::_low",
    space_high = "VirtualSpace::_high",
    block_used = "HeapBlock::Header::_used",
    block_size = "HeapBlock",
    queue_buffer = "StubQueue::_stub_buffer",
    queue_limit = "StubQueue::_buffer_limit",
    blob_header_size = "CodeBlob::_header_size",
    blob_frame_complete = "CodeBlob::_frame_complete_offset",
    blob_frame_size = "CodeBlob::_frame_size",
    blob_code_begin = "CodeBlob::_code_begin",
    blob_code_end = "CodeBlob::_code_end",
    nmethod_size = "nmethod",
    nmethod_deopt = "CompiledMethod::_deopt_handler_begin",
    nmethod_deopt_handle = "CompiledMethod::_deopt_mh_handler_begin",
    nmethod_original_pc = "nmethod::_orig_pc_offset",
    nmethod_entry = "nmethod::_verified_entry_point",
    nmethod_id = "nmethod::_compile_id",
    method_const = "Method::_constMethod",
    const_pool = "ConstMethod::_constants",
    const_size = "ConstMethod",
    const_code_size = "ConstMethod::_code_size",
    pool_cache = "ConstantPool::_cache",
    pool_holder = "ConstantPool::_pool_holder",
    class_name = "Klass::_name",
    wrapper_anchor = "JavaCallWrapper::_anchor",
    anchor_sp = "JavaFrameAnchor::_last_Java_sp",
    anchor_fp = "JavaFrameAnchor::_last_Java_fp",
    blob_name = "CodeBlob::_name",
    const_words = "ConstMethod::_constMethod_size",
    const_name = "ConstMethod::_name_index",
    pool_size = "ConstantPool",
    nmethod_method = "CompiledMethod::_method",
    nmethod_scopes = "CompiledMethod::_scopes_data_begin",
    nmethod_metadata = "nmethod::_metadata_offset",
    nmethod_pcs = "nmethod::_scopes_pcs_offset",
    nmethod_pcs_end = "nmethod::_dependencies_offset",
    pc_size = "PcDesc",
    pc_offset = "PcDesc::_pc_offset",
    pc_scope = "PcDesc::_scope_decode_offset",
    const_flags = "ConstMethod::_flags._flags",
    pool_file = "ConstantPool::_source_file_name_index",
    symbol_length = "Symbol::_length",
    symbol_body = "Symbol::_body",
    archive_start = "MetaspaceObj::_shared_metaspace_base",
    archive_end = "MetaspaceObj::_shared_metaspace_top",
}

#[derive(Clone, Copy)]
enum Entry {
    Variable(u64),
    /// The address of the number.
    Number(u64),
}

/// Where each part of a [`Layout`] is to be found.
pub struct Tables {
    entries: Vec<Entry>,
    /// The address of a variable that is set once the tables are.
    stride: u64,
}

/// The entries of both tables, by name.
fn entries(exports: &Exports) -> Option<FxHashMap<Vec<u8>, Entry>> {
    let table = |name, size| {
        let first = exports.word(exports.find(name)?.start)?;
        let each = (0..MAX_ENTRIES).map_while(move |index| first.checked_add(index * size));
        Some(each.map_while(|entry| Some((entry, exports.string_at(entry)?))))
    };
    let mut entries = FxHashMap::default();

    for (entry, class) in table("gHotSpotVMStructs", FIELD_ENTRY)? {
        let name = [class, b"::", exports.string_at(entry + 8)?].concat();
        match exports.word(entry + ADDRESS)? {
            0 => entries.insert(name, Entry::Number(entry + VALUE)),
            address => entries.insert(name, Entry::Variable(address)),
        };
    }
    for (entry, name) in table("gHotSpotVMTypes", TYPE_ENTRY)? {
        entries.insert(name.into(), Entry::Number(entry + VALUE));
    }
    Some(entries)
}

impl Tables {
    /// Or else the name of a version that is not supported.
    pub fn of(exports: &Exports) -> Result<Self, String> {
        if cfg!(not(target_arch = "x86_64")) {
            return Err(format!("HotSpot on {}", ustack_symbols::arch::NAME));
        }
        let unknown = "this build of HotSpot";
        let entries = entries(exports).ok_or(unknown)?;
        let entry = |name: &&str| entries.get(name.as_bytes()).copied();
        let release = match entry(&"Abstract_VM_Version::_vm_major_version") {
            Some(Entry::Variable(address)) => exports.word(address).ok_or(unknown)? as u32,
            _ => return Err(unknown.into()),
        };
        if release != RELEASE {
            return Err(format!("HotSpot {release}"));
        }

        let entries: Option<_> = Layout::NAMES.iter().map(entry).collect();
        let stride = exports.find("gHotSpotVMStructEntryArrayStride");
        Ok(Self {
            entries: entries.ok_or(unknown)?,
            stride: stride.ok_or(unknown)?.start,
        })
    }

    /// Fails if the process has not yet filled the tables in.
    pub fn read(&self, memory: &Memory, bias: u64) -> Option<Layout> {
        let word = |address: u64| memory.word(address.wrapping_add(bias), 0);
        let value = |entry: &Entry| match *entry {
            Entry::Variable(address) => Some(address),
            Entry::Number(address) => word(address).filter(|&number| number < 512),
        };

        word(self.stride).filter(|&stride| stride == FIELD_ENTRY)?;
        Layout::from_words(self.entries.iter().map(value)).filter(|it| it.pc_size > 0)
    }
}
