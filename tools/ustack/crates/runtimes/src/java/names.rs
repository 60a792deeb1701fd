// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Which methods a frame of generated code is in.
//!
//! Compiled code has a `PcDesc` at each call and safepoint, which leads to a chain of scopes: the
//! method that was inlined last, and then each that it was inlined into. Any other instruction is
//! taken to belong to the next `PcDesc`.
//!
//! The process runs on between a sample and this reading. So whatever is read is kept only if the
//! frame's code is, after that, still what the sample saw.

use std::collections::hash_map::Entry;
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::wire::*;
use super::{identity, methods, Layout, JAVA};
use crate::generated::Generated;
use crate::memory::{u32_at, u64_at};
use crate::script::UNLOADED;
use crate::{Memory, Routine, ScriptFunction, Step};
use ustack_profile::text;

const MAX_DEBUG_INFO: u64 = 4 << 20;
const MAX_INLINED: usize = 256;
/// How much is kept of one process. Then it is read again.
const MAX_BYTES: usize = 16 << 20;

/// Whether the process still has the code that the sample saw, as far as that can be told.
fn is_current(memory: &Memory, layout: &Layout, code: &Generated) -> bool {
    match (code.kind, code.object) {
        (JAVA_CALLING | JAVA_COMPILED, _) => identity::is_nmethod_alive(memory, layout, code),
        (JAVA_INTERPRETED, _) if code.identity == UNKNOWN_IDENTITY => true,
        (JAVA_INTERPRETED, method) => {
            identity::of_method(memory, layout, method) == Some(code.identity)
        }
        (_, 0) => true,
        (_, blob) => identity::of_stub(memory, layout, blob) == Some(code.identity),
    }
}

/// A copy of what an `nmethod` says of its code.
struct Compiled {
    method: u64,
    /// The addresses of methods, then the scopes, and then the `PcDesc`s.
    tables: Vec<u8>,
    scopes: usize,
    /// The offset of each `PcDesc` that has a scope, and where that is.
    places: Vec<(u32, u32)>,
}

impl Compiled {
    fn read(memory: &Memory, layout: &Layout, code: &Generated) -> Option<Self> {
        let blob = code.object;
        let offset = |field| memory.u32(blob, field).map(u64::from);
        let start = offset(layout.nmethod_metadata)?;
        let within = |offset: u64| offset.checked_sub(start).filter(|&it| it < MAX_DEBUG_INFO);
        let scopes = within(
            memory
                .word(blob, layout.nmethod_scopes)?
                .checked_sub(blob)?,
        )?;
        let size = within(offset(layout.nmethod_pcs_end)?)?;
        let mut tables = memory.bytes(blob.checked_add(start)?, size as usize)?;

        let pcs = within(offset(layout.nmethod_pcs)?)? as usize;
        let place = |pc| Some((u32_at(pc, layout.pc_offset)?, u32_at(pc, layout.pc_scope)?));
        let places = tables.get(pcs..)?.chunks_exact(layout.pc_size as usize);
        let places = places.filter_map(place).filter(|it| it.1 != 0).collect();
        tables.truncate(pcs);
        let compiled = Self {
            method: memory.word(blob, layout.nmethod_method)?,
            tables,
            scopes: scopes as usize,
            places,
        };

        is_current(memory, layout, code).then_some(compiled)
    }

    /// Each method and its place in the bytecode, innermost first.
    fn scopes(&self, code: &Generated) -> Option<Vec<(u64, u32)>> {
        let next = self.places.partition_point(|it| it.0 < code.position);
        let mut scope = match self.places.get(next) {
            Some(&(at, scope)) if at == code.position || code.kind != JAVA_CALLING => scope,
            // No call is here, so the walk has gone wrong. A native method's wrapper has no places.
            _ if code.kind == JAVA_CALLING && !self.places.is_empty() => return None,
            _ => return Some(vec![(self.method, NO_POSITION)]),
        };

        let mut scopes = Vec::new();
        while scope != 0 && scopes.len() < MAX_INLINED {
            let mut bytes = self.tables.get(self.scopes + scope as usize..)?;
            let mut number = || methods::number(&mut bytes);
            scope = number()?;
            let method = u64_at(&self.tables, u64::from(number()?.checked_sub(1)?) * 8)?;
            scopes.push((method, number()?.saturating_sub(1)));
        }
        (scopes.last()?.0 == self.method).then_some(scopes)
    }
}

/// What has been read of one process.
#[derive(Default)]
pub struct Names {
    bias: u64,
    /// Where the methods lie that are never freed.
    archive: Option<Range<u64>>,
    /// The object and the identity of each frame whose code had gone before it was read.
    unloaded: FxHashSet<(u64, u32)>,
    /// By address and `compile_id`.
    compiled: FxHashMap<(u64, u32), Compiled>,
    /// By address, and by the object and identity of the frame that it was read for.
    routines: FxHashMap<(u64, u64, u32), Routine>,
    functions: FxHashSet<Arc<ScriptFunction>>,
    bytes: usize,
}

fn stub_name(memory: &Memory, layout: &Layout, code: &Generated) -> Option<String> {
    Some(match (code.kind, code.object) {
        (JAVA_ENTRY, _) => "call_stub".into(),
        (_, 0) => "[Interpreter]".into(),
        (_, blob) => {
            let name = memory.bytes(memory.word(blob, layout.blob_name)?, 64)?;
            format!("[{}]", text::printable(text::until_zero(&name)))
        }
    })
}

fn in_no_file(name: String) -> ScriptFunction {
    ScriptFunction {
        language: &JAVA,
        name,
        file: String::new(),
    }
}

impl Names {
    pub fn new(bias: u64) -> Self {
        Self {
            bias,
            ..Self::default()
        }
    }

    /// The call in `method`, or with 0 in the stub of `code`.
    fn call(
        &mut self,
        memory: Option<&Memory>,
        layout: &Layout,
        code: &Generated,
        (method, position): (u64, u32),
    ) -> Option<Step> {
        let identity = if code.object == 0 {
            code.kind
        } else {
            code.identity
        };
        let new = match self.routines.entry((method, code.object, identity)) {
            Entry::Occupied(known) => return known.get().call(position),
            Entry::Vacant(new) => new,
        };
        let (function, lines) = match method {
            0 => (in_no_file(stub_name(memory?, layout, code)?), Vec::new()),
            _ => methods::read(memory?, layout, method)?,
        };
        if !is_current(memory?, layout, code) {
            return None;
        }

        let known = self.functions.get(&function).cloned();
        let function = known.unwrap_or_else(|| Arc::new(function));
        self.functions.insert(function.clone());
        let routine = new.insert(Routine {
            function: Some(function),
            lines: [&lines[..], &[(NO_POSITION, 0)]].concat().into(),
        });
        self.bytes += routine.bytes();
        routine.call(position)
    }

    /// The calls of a frame whose code is current, or was read while it was.
    fn current_calls(
        &mut self,
        memory: Option<&Memory>,
        layout: &Layout,
        code: &Generated,
    ) -> Option<Vec<Step>> {
        let scopes = match code.kind {
            JAVA_INTERPRETED => vec![(code.object, code.position)],
            JAVA_CALLING | JAVA_COMPILED => match self.compiled.entry((code.object, code.identity))
            {
                Entry::Occupied(known) => known.get().scopes(code)?,
                Entry::Vacant(new) => {
                    let compiled = new.insert(Compiled::read(memory?, layout, code)?);
                    self.bytes += compiled.tables.capacity() + 8 * compiled.places.len();
                    compiled.scopes(code)?
                }
            },
            _ => vec![(0, 0)],
        };

        let call = |scope| self.call(memory, layout, code, scope);
        scopes.into_iter().map(call).collect()
    }

    /// The call that stands for a frame whose code has gone. `None` if that has not.
    fn unloaded_call(
        &mut self,
        memory: Option<&Memory>,
        layout: &Layout,
        code: &Generated,
    ) -> Option<Step> {
        let key = (code.object, code.identity);

        if !self.unloaded.contains(&key) {
            if is_current(memory?, layout, code) || memory?.is_gone() {
                return None;
            }
            self.unloaded.insert(key);
            self.bytes += 2 * size_of_val(&key);
        }
        Some(Step::Call {
            function: in_no_file(UNLOADED.into()).into(),
            line: 0,
            guessed: false,
        })
    }

    /// Without `memory`, this fails unless all that it needs was read before.
    pub fn calls(
        &mut self,
        memory: Option<&Memory>,
        layout: &Layout,
        code: &Generated,
    ) -> Option<Vec<Step>> {
        if self.bytes > MAX_BYTES && memory.is_some() {
            *self = Self::new(self.bias);
        }
        let Some(mut calls) = self.current_calls(memory, layout, code) else {
            return Some(vec![self.unloaded_call(memory, layout, code)?]);
        };

        // A name that cannot be checked is a guess, unless its method cannot have been freed.
        if let (JAVA_INTERPRETED, UNKNOWN_IDENTITY, [Step::Call { guessed, .. }]) =
            (code.kind, code.identity, &mut calls[..])
        {
            if self.archive.is_none() {
                self.archive = identity::archive(memory?, layout, self.bias);
            }
            *guessed = !self.archive.as_ref()?.contains(&code.object);
        }
        Some(calls)
    }
}
