// SPDX-License-Identifier: GPL-2.0 OR MIT

//! arm64 code.

use object::Architecture;

use super::Flow;

pub const NAME: &str = "arm64";
/// What the module can walk, the machine's own first.
pub const WALKED: &[Architecture] = &[Architecture::Aarch64];
pub const RELATIVE_RELOCATION: u32 = object::elf::R_AARCH64_RELATIVE;
/// `svc #0`.
pub const SYSCALL: &[u8] = &0xd400_0001_u32.to_le_bytes();

const NOP: u32 = 0xd503_201f;
const BTI_C: u32 = 0xd503_245f;
const RET: u32 = 0xd65f_03c0;
const BR_X17: u32 = 0xd61f_0220;
/// How many instructions into a function its frame is set up, at the latest.
const PROLOGUE: usize = 16;
/// How many instructions a PLT entry has, at the most.
const PLT_ENTRY: usize = 6;

fn words(code: &[u8]) -> impl Iterator<Item = u32> + '_ {
    (code.chunks_exact(4)).map(|it| u32::from_le_bytes([it[0], it[1], it[2], it[3]]))
}

/// The signed field of `bits` bits that begins at bit `low`.
fn signed(word: u32, low: u32, bits: u32) -> i64 {
    i64::from((word << (32 - low - bits)) as i32 >> (32 - bits))
}

/// The instruction that `code` begins with, and the address of the next.
pub fn decode(code: &[u8], address: u64) -> Option<(Flow, u64)> {
    let word = words(code).next().filter(|_| address % 4 == 0)?;
    let target = |low, bits| address.wrapping_add_signed(4 * signed(word, low, bits));
    let flow = match word {
        RET => Flow::Return,
        // b
        _ if word & 0xfc00_0000 == 0x1400_0000 => Flow::Jump(target(0, 26)),
        // b.cond, cbz and cbnz
        _ if word >> 24 == 0x54 || word & 0x7e00_0000 == 0x3400_0000 => Flow::Branch(target(5, 19)),
        // tbz and tbnz
        _ if word & 0x7e00_0000 == 0x3600_0000 => Flow::Branch(target(5, 14)),
        // br, and the returns that check a signature themselves, which the kernel cannot probe
        _ if word & 0xfe20_0000 == 0xd600_0000 => Flow::Stop,
        // brk and udf
        _ if word & 0xffe0_001f == 0xd420_0000 || word >> 16 == 0 => Flow::Stop,
        _ => Flow::Next,
    };

    Some((flow, address.wrapping_add(4)))
}

/// The slot that `code` loads, if it begins with `adrp x16, PAGE; ldr x17, [x16, OFFSET]`.
fn got_slot(code: &[u8], address: u64) -> Option<u64> {
    let mut words = words(code);
    let adrp = words.next().filter(|it| it & 0x9f00_001f == 0x9000_0010)?;
    let load = words.next().filter(|it| it & 0xffc0_03ff == 0xf940_0211)?;
    let pages = (signed(adrp, 5, 19) << 2) | i64::from((adrp >> 29) & 3);
    let offset = i64::from((load >> 10) & 0xfff) * 8;

    Some((address & !0xfff).wrapping_add_signed((pages << 12) + offset))
}

/// Whether `code` does nothing but jump through the GOT.
pub fn is_got_jump(code: &[u8], address: u64) -> bool {
    let rest = code.strip_prefix(&BTI_C.to_le_bytes()).unwrap_or(code);

    got_slot(rest, address).is_some() && words(code).take(PLT_ENTRY).any(|it| it == BR_X17)
}

/// The GOT slot of the entry at offset `within` of a `plt` that lies at `address`.
pub fn plt_slot(plt: &[u8], address: u64, within: usize, _alignment: u64) -> Option<u64> {
    let within = within & !3;
    let last = within + 4 * usize::from(words(plt.get(within..)?).next()? == BTI_C);
    let mut starts = (0..PLT_ENTRY).filter_map(|back| last.checked_sub(4 * back));

    starts.find_map(|at| got_slot(plt.get(at..)?, address.wrapping_add(at as u64)))
}

/// The length of the instruction that `code` begins with, if it only fills space.
pub fn filler(code: &[u8]) -> Option<usize> {
    matches!(words(code).next()?, 0 | NOP).then_some(4)
}

/// Whether a function begins by pointing x29 at its frame record: `add x29, sp, #N`.
pub fn sets_frame_pointer(function: &[u8]) -> bool {
    (words(function).take(PROLOGUE)).any(|it| it & 0xffc0_03ff == 0x9100_03fd)
}
