// SPDX-License-Identifier: GPL-2.0 OR MIT

//! x86 code.

use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic, OpKind};
use object::Architecture;

use super::Flow;

pub const NAME: &str = "x86";
/// What the module can walk, the machine's own first.
pub const WALKED: &[Architecture] = &[Architecture::X86_64, Architecture::I386];
pub const RELATIVE_RELOCATION: u32 = object::elf::R_X86_64_RELATIVE;
pub const SYSCALL: &[u8] = &[0x0f, 0x05];

/// How far into a function its frame is set up, at the latest.
const PROLOGUE: usize = 32;

fn instruction(code: &[u8], address: u64) -> Option<Instruction> {
    let instruction = Decoder::with_ip(64, code, address, DecoderOptions::NONE).decode();

    // Zeros lie between sections.
    (!instruction.is_invalid() && !code.starts_with(&[0, 0])).then_some(instruction)
}

/// The instruction that `code` begins with, and the address of the next.
pub fn decode(code: &[u8], address: u64) -> Option<(Flow, u64)> {
    let it = instruction(code, address)?;
    let target = (it.op0_kind() == OpKind::NearBranch64).then(|| it.near_branch_target());
    let flow = match (it.mnemonic(), target) {
        (Mnemonic::Ret, _) => Flow::Return,
        (Mnemonic::Jmp, Some(target)) => Flow::Jump(target),
        (Mnemonic::Jmp | Mnemonic::Ud2 | Mnemonic::Int3 | Mnemonic::Hlt, _) => Flow::Stop,
        (Mnemonic::Call, _) | (_, None) => Flow::Next,
        (_, Some(target)) => Flow::Branch(target),
    };

    Some((flow, it.next_ip()))
}

/// Whether `code` does nothing but jump through the GOT.
pub fn is_got_jump(code: &[u8], address: u64) -> bool {
    const ENDBR64: &[u8] = &[0xf3, 0x0f, 0x1e, 0xfa];

    instruction(code.strip_prefix(ENDBR64).unwrap_or(code), address)
        .is_some_and(|it| it.mnemonic() == Mnemonic::Jmp && it.is_ip_rel_memory_operand())
}

/// The GOT slot of the entry at offset `within` of a `plt` that lies at `address`.
pub fn plt_slot(plt: &[u8], address: u64, within: usize, alignment: u64) -> Option<u64> {
    const JUMP: [u8; 2] = [0xff, 0x25];

    let size = alignment.clamp(8, 16) as usize;
    let start = within - within % size;
    let code = plt.get(start..)?.get(..size)?;
    let jump = code.windows(2).position(|bytes| bytes == JUMP)?;
    let distance = i32::from_le_bytes(*code.get(jump + 2..)?.first_chunk()?);

    Some(address.wrapping_add_signed((start + jump + 6) as i64 + i64::from(distance)))
}

/// The length of the instruction that `code` begins with, if it only fills space.
pub fn filler(code: &[u8]) -> Option<usize> {
    let prefixes = code
        .iter()
        .take(14)
        .take_while(|b| matches!(b, 0x66 | 0x2e))
        .count();
    let size = match code[prefixes..] {
        [0x00 | 0x90 | 0xcc, ..] => 1,
        [0x0f, 0x1f, 0x00, ..] => 3,
        [0x0f, 0x1f, 0x40, ..] => 4,
        [0x0f, 0x1f, 0x44, ..] => 5,
        [0x0f, 0x1f, 0x80, ..] => 7,
        [0x0f, 0x1f, 0x84, ..] => 8,
        _ => return None,
    };
    Some(code.len().min(prefixes + size))
}

/// Whether a function begins with `push %rbp; mov %rsp,%rbp`, or its 32-bit form.
pub fn sets_frame_pointer(function: &[u8]) -> bool {
    let start = &function[..function.len().min(PROLOGUE)];
    let pushed = start.iter().position(|&byte| byte == 0x55);

    pushed.is_some_and(|at| start[at..].windows(2).any(|pair| pair == [0x89, 0xe5]))
}
