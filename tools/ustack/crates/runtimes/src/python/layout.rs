// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Where a build of CPython keeps things. `wire.h` explains the fields.

use super::wire::{CODE_BYTES, FRAME_BYTES};
use super::Layout;
use crate::Exports;

const V3_11: Layout = Layout {
    minor: 11,
    first_interpreter: 40,
    next_interpreter: 0,
    first_thread: 16,
    next_thread: 8,
    thread_id: 152,
    native_thread_id: 160,
    current: 56,
    cframe_current: 8,
    cframe_previous: 16,
    frame_code: 32,
    frame_previous: 48,
    frame_instruction: 56,
    frame_owner: 69,
    code_version: 0,
    code_first_line: 72,
    code_file: 112,
    code_name: 128,
    code_lines: 136,
    code_bytecode: 184,
    ascii_data: 48,
    compact_data: 72,
};

const V3_12: Layout = Layout {
    minor: 12,
    first_thread: 72,
    thread_id: 136,
    native_thread_id: 144,
    cframe_current: 0,
    cframe_previous: 8,
    frame_code: 0,
    frame_previous: 8,
    frame_owner: 70,
    code_version: 92,
    code_first_line: 68,
    code_bytecode: 192,
    ascii_data: 40,
    compact_data: 56,
    ..V3_11
};

/// From 3.13, `_PyRuntime` begins with `_Py_DebugOffsets`, whose own layout has these parts.
struct Published {
    thread: u64,
    frame: u64,
    code: u64,
    ascii_size: u64,
}

const V3_13: Published = Published {
    thread: 168,
    frame: 232,
    code: 280,
    ascii_size: 560,
};

const V3_14: Published = Published {
    thread: 192,
    frame: 256,
    code: 320,
    ascii_size: 640,
};

impl Published {
    const COOKIE: u64 = u64::from_le_bytes(*b"xdebugpy");
    const FREE_THREADED: u64 = 16;

    fn read(&self, minor: u64, word: impl Fn(u64) -> Option<u64>) -> Option<Layout> {
        word(0).filter(|&cookie| cookie == Self::COOKIE)?;
        let code_first_line = word(self.code + 32)?;
        let is_usual = code_first_line == V3_12.code_first_line;

        Some(Layout {
            minor,
            first_interpreter: word(40)?,
            next_interpreter: word(64)?,
            first_thread: word(72)?,
            next_thread: word(self.thread)?,
            thread_id: word(self.thread + 24)?,
            native_thread_id: word(self.thread + 32)?,
            current: word(self.thread + 16)?,
            cframe_current: 0,
            cframe_previous: 0,
            frame_code: word(self.frame + 8)?,
            frame_previous: word(self.frame)?,
            frame_instruction: word(self.frame + 16)?,
            frame_owner: word(self.frame + 32)?,
            // This one is not published.
            code_version: if is_usual { V3_12.code_version } else { 0 },
            code_first_line,
            code_file: word(self.code)?,
            code_name: word(self.code + 16)?,
            code_lines: word(self.code + 24)?,
            code_bytecode: word(self.code + 64)?,
            ascii_data: word(self.ascii_size)?,
            compact_data: word(self.ascii_size)?.checked_add(16)?,
        })
    }
}

impl Layout {
    /// Or else the name of a version that is not supported.
    pub fn of(exports: &Exports) -> Result<Self, String> {
        const CANDIDATE: u8 = 0xc0;

        let address = |name| Some(exports.find(name)?.start);
        let version = address("Py_Version").and_then(|address| exports.word(address));
        let [level, _, minor, major, ..] = version.ok_or("CPython before 3.11")?.to_le_bytes();
        let name = format!("CPython {major}.{minor}");
        let runtime = address("_PyRuntime").ok_or(&name)?;
        let word = |offset| exports.word(runtime.checked_add(offset)?);

        let layout = match (major, minor) {
            (3, 11..=14) if level < CANDIDATE => return Err(format!("a prerelease of {name}")),
            (3, 11) => Some(V3_11),
            (3, 12) => Some(V3_12),
            (3, 13 | 14) if word(Published::FREE_THREADED) == Some(1) => {
                return Err(format!("free-threaded {name}"))
            }
            (3, 13) => V3_13.read(13, word),
            (3, 14) => V3_14.read(14, word),
            _ => return Err(name),
        };
        let layout = layout.filter(Self::fits);
        let layout = layout.ok_or(format!("this build of {name}"))?;

        Ok(Self {
            first_interpreter: runtime.wrapping_add(layout.first_interpreter),
            ..layout
        })
    }

    /// Whether the fields lie in the parts that are copied, and no sum of them can overflow.
    fn fits(&self) -> bool {
        let in_frame = [self.frame_code, self.frame_previous, self.frame_instruction];
        let in_code = [self.code_file, self.code_name, self.code_lines];
        let within = |words: [u64; 3], size| words.iter().all(|&at| at < size && at % 8 == 0);

        within(in_frame, FRAME_BYTES.into())
            && within(in_code, CODE_BYTES.into())
            && self.frame_owner < FRAME_BYTES.into()
            && self.code_first_line < CODE_BYTES.into()
            && (bytemuck::cast_slice::<_, u64>(&[*self]).iter()).all(|&offset| offset < 1 << 24)
    }
}
