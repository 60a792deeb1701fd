// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The stack of another process's thread, through HotSpot's generated code.
//!
//! An interpreted frame has a frame pointer, and below that its method, its place in the bytecode
//! and its caller's stack pointer. A compiled frame uses `rbp` for data, but has the size that its
//! blob says, and saves its caller's `rbp` in the usual place. Each run of Java frames ends in an
//! entry frame, from which the module walks on through C++.
//!
//! A thread that is caught in a prologue or a stub is not walked here: it runs, so it is tried again.

use super::code_cache::CodeCache;
use super::identity;
use super::wire::*;
use crate::generated::{Generated, Registers, Resume, Unwound, MAX_UNWOUND};
use ustack_probes::{End, Frame, UserStack};

struct Walk<'a> {
    cache: &'a CodeCache<'a>,
    at: Registers,
    /// Those of the frame that is `at`.
    flags: u32,
    frames: Vec<Unwound>,
}

impl Walk<'_> {
    fn word(&self, base: u64, index: i32) -> Option<u64> {
        self.cache
            .memory
            .word(base.checked_add_signed(i64::from(index) * 8)?, 0)
    }

    fn is_running(&self) -> bool {
        self.flags & Frame::EXACT != 0
    }

    /// The caller of a frame that ends at `sp`.
    fn leave(&self, sp: u64) -> Option<Registers> {
        Some(Registers {
            ip: self.word(sp, -1)?,
            sp,
            fp: self.word(sp, -2)?,
        })
    }

    fn interpreted(&self) -> Option<(Generated, Registers)> {
        let (CodeCache { memory, layout, .. }, fp) = (self.cache, self.at.fp);
        let method = self.word(fp, METHOD)?;
        let constant = memory.word(method, layout.method_const)?;
        let pool = memory.word(constant, layout.const_pool)?;
        let is_whole = fp.checked_sub(self.at.sp)? >= u64::from(FIXED_WORDS) * 8
            && memory.word(pool, layout.pool_cache)? == self.word(fp, POOL_CACHE)?;
        // A frame that is calling a Java method is not the innermost.
        if !is_whole || (self.is_running() && self.word(fp, LAST_SP)? != 0) {
            return None;
        }

        let position = self
            .word(fp, BYTECODE)?
            .wrapping_sub(constant + layout.const_size);
        let code = Generated {
            kind: JAVA_INTERPRETED,
            object: method,
            identity: identity::of_method(memory, layout, method)?,
            position: position.try_into().unwrap_or(NO_POSITION),
        };
        let sp = self.word(fp, SENDER_SP)?;
        Some((
            code,
            Registers {
                sp,
                ..self.leave(fp + 16)?
            },
        ))
    }

    /// Whether the instruction is `pop %rbp` or `ret`, or one of those that follow the former.
    fn is_in_epilogue(&self) -> Option<bool> {
        Some(matches!(
            self.cache.memory.bytes(self.at.ip, 7)?[..],
            [0x5d | 0xc3, ..] | [0x49, 0x3b, 0xa7, ..] | [0x0f, 0x80..=0x8f, .., 0xc3]
        ))
    }

    fn in_blob(&self) -> Option<(Generated, Registers)> {
        let CodeCache { memory, layout, .. } = self.cache;
        let Registers { mut ip, sp, .. } = self.at;
        let (blob, range) = self.cache.blob(ip)?;
        let size = u64::from(memory.u32(blob, layout.blob_frame_size)?) * 8;
        let caller = self.leave(sp.checked_add(size).filter(|_| size > 0)?)?;
        let callee = self.frames.last().and_then(|it| it.code).map(|it| it.kind);
        let called_java = matches!(
            callee,
            Some(JAVA_INTERPRETED | JAVA_CALLING | JAVA_COMPILED)
        );
        let mut code = Generated {
            kind: JAVA_STUB,
            object: blob,
            identity: identity::of_stub(memory, layout, blob)?,
            position: 0,
        };
        if u64::from(memory.u32(blob, layout.blob_header_size)?) != layout.nmethod_size {
            return (!self.is_running() && !called_java).then_some((code, caller));
        }

        let complete = memory.u32(blob, layout.blob_frame_complete)?;
        if self.is_running() && (ip - range.start < complete.into() || self.is_in_epilogue()?) {
            return None;
        }
        // The code was thrown away while this frame waited.
        let handlers = [layout.nmethod_deopt, layout.nmethod_deopt_handle];
        if handlers.map(|it| memory.word(blob, it)).contains(&Some(ip)) {
            ip = memory.word(sp, memory.u32(blob, layout.nmethod_original_pc)?.into())?;
        }
        code.kind = if called_java {
            JAVA_CALLING
        } else {
            JAVA_COMPILED
        };
        code.identity = memory.u32(blob, layout.nmethod_id)?;
        code.position = ip.checked_sub(range.start)?.try_into().ok()?;
        Some((code, caller))
    }

    fn add(&mut self, code: Generated) {
        let frame = Frame {
            address: self.at.ip,
            method: 0,
            flags: self.flags,
        };

        self.flags &= !Frame::EXACT;
        self.frames.push(Unwound {
            frame,
            code: Some(code),
        });
    }

    /// Takes in the Java frames up to their entry frame, or until there are too many.
    fn add_run(&mut self) -> Option<()> {
        while self.at.ip != self.cache.entry_return && self.frames.len() < MAX_UNWOUND {
            let (code, caller) = match self.cache.interpreter.contains(&self.at.ip) {
                true => self.interpreted()?,
                false => self.in_blob()?,
            };
            self.add(code);
            self.at = (caller.sp > self.at.sp).then_some(caller)?;
        }
        self.add(Generated {
            kind: JAVA_ENTRY,
            ..Generated::default()
        });
        Some(())
    }

    /// Takes in the frames before the first of generated code, and gives the index of that.
    fn add_native(&mut self, frames: &[Frame]) -> Option<usize> {
        let trust = (self.flags & Frame::TRUSTED) | Frame::EXACT;

        for (index, &(mut frame)) in frames.iter().enumerate() {
            frame.flags &= trust;
            (self.at.ip, self.flags) = (frame.address, frame.flags);
            if self.cache.bounds.contains(&frame.address) {
                return Some(index);
            }
            self.frames.push(Unwound { frame, code: None });
        }
        None
    }
}

/// The whole stack of which the module has given `native` and its stack `pointers`.
pub fn unwind(
    cache: &CodeCache,
    native: &UserStack,
    pointers: &[u64],
    resume: &mut Resume,
) -> Option<(Vec<Unwound>, End)> {
    let CodeCache { memory, layout, .. } = cache;
    let mut walk = Walk {
        cache,
        at: Registers::default(),
        flags: Frame::TRUSTED,
        frames: Vec::new(),
    };
    let Some(first) = walk.add_native(&native.frames) else {
        return Some((walk.frames, native.end));
    };
    walk.at.sp = *pointers.get(first)?;
    // If `rbp` is of any use in this frame, the module has followed it.
    if native
        .frames
        .get(first + 1)
        .is_some_and(Frame::is_by_frame_pointer)
    {
        walk.at.fp = pointers.get(first + 1)?.checked_sub(16)?;
    }

    loop {
        walk.add_run()?;
        if walk.frames.len() > MAX_UNWOUND {
            walk.frames.truncate(MAX_UNWOUND);
            return Some((walk.frames, End::DEPTH));
        }
        let fp = walk.at.fp;
        let outer = resume(walk.leave(fp.checked_add(16)?)?)?;
        if walk.add_native(&outer.frames).is_none() {
            return Some((walk.frames, outer.end));
        }

        // The entry frame has kept where Java code last was.
        let wrapper = walk.word(fp, CALL_WRAPPER)?;
        let kept = |field| memory.word(wrapper, layout.wrapper_anchor + field);
        walk.at.sp = kept(layout.anchor_sp).filter(|&sp| sp > fp)?;
        walk.at.fp = kept(layout.anchor_fp)?;
    }
}
