// SPDX-License-Identifier: GPL-2.0

//! What gimli makes of a file's call-frame information, and how our rules compare.

use std::collections::BTreeMap;

use gimli::{BaseAddresses, CfaRule, CieOrFde, EndianSlice, EvaluationResult, LittleEndian};
use gimli::{RegisterRule, UnwindContext, UnwindExpression, UnwindSection, UnwindTableRow};
use ustack_host::model::{apply, noise, registers_at, values, Noise, LOAD};
use ustack_host::walk::arch::{Register, CALLEE_SAVED, FP, IP, SP};
use ustack_host::walk::machine::{Position, Registers};
use ustack_host::walk::rule::{Action, Saved};
use ustack_host::Image;

use crate::support::Elf;

pub type Slice<'a> = EndianSlice<'a, LittleEndian>;
pub type GimliRow = UnwindTableRow<usize>;

/// Visits each row that covers some code, with whether it is a signal frame's.
pub fn each_row<'a>(
    section: &impl UnwindSection<Slice<'a>>,
    bases: &BaseAddresses,
    mut visit: impl FnMut(&GimliRow, bool),
) {
    let mut context = UnwindContext::new();
    let mut entries = section.entries(bases);

    while let Some(entry) = entries.next().unwrap() {
        let CieOrFde::Fde(partial) = entry else {
            continue;
        };
        let fde = partial.parse(UnwindSection::cie_from_offset).unwrap();
        let mut rows = fde.rows(section, bases, &mut context).unwrap();

        while let Some(row) = rows.next_row().unwrap() {
            if row.start_address() < row.end_address().min(fde.end_address()) {
                visit(row, fde.is_signal_trampoline());
            }
        }
    }
}

pub struct Dwarf<'a> {
    section: gimli::EhFrame<Slice<'a>>,
    bases: BaseAddresses,
}

impl<'a> Dwarf<'a> {
    pub fn new(elf: &'a Elf) -> Self {
        let bytes = &elf.image.bytes[elf.section_bytes(".eh_frame")];

        let mut section = gimli::EhFrame::new(bytes, LittleEndian);

        section.set_address_size(elf.image.binary.tables.word() as u8);
        Self {
            section,
            bases: BaseAddresses::default().set_eh_frame(elf.section(".eh_frame").unwrap().start),
        }
    }

    pub fn each_row(&self, visit: impl FnMut(&GimliRow, bool)) {
        each_row(&self.section, &self.bases, visit);
    }

    fn run(&self, code: &UnwindExpression<usize>, cfa: Option<u64>, registers: &Registers) -> u64 {
        let mut evaluation = code
            .get(&self.section)
            .unwrap()
            .evaluation(gimli::Encoding {
                address_size: 8,
                format: gimli::Format::Dwarf32,
                version: 4,
            });
        if let Some(cfa) = cfa {
            evaluation.set_initial_value(cfa);
        }

        let mut state = evaluation.evaluate();
        loop {
            state = match state.unwrap() {
                EvaluationResult::Complete => break,
                EvaluationResult::RequiresMemory { address, size, .. } => {
                    let value = noise(address) & (u64::MAX >> (64 - 8 * size));
                    evaluation.resume_with_memory(gimli::Value::Generic(value))
                }
                EvaluationResult::RequiresRegister { register, .. } => {
                    let value = registers.get(Register(register.0 as u8)).unwrap();
                    evaluation.resume_with_register(gimli::Value::Generic(value))
                }
                EvaluationResult::RequiresRelocatedAddress(address) => {
                    evaluation.resume_with_relocated_address(address + LOAD)
                }
                other => panic!("{other:?}"),
            };
        }
        match evaluation.result()[0].location {
            gimli::Location::Address { address } => address,
            other => panic!("{other:?}"),
        }
    }

    /// The caller's registers, unless the row is the outermost frame's.
    pub fn caller(&self, row: &GimliRow, registers: &Registers) -> Option<Registers> {
        let get = |register: gimli::Register| registers.get(Register(register.0 as u8));
        let cfa = match row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => {
                get(*register).unwrap().wrapping_add_signed(*offset)
            }
            CfaRule::Expression(code) => self.run(code, None, registers),
        };
        let mut caller = *registers;

        // gimli does not tell a register that is undefined from one that is not mentioned.
        caller.set(IP, None);
        caller.set(SP, Some(cfa));
        for (register, rule) in row.registers().filter(|(register, _)| register.0 <= 16) {
            let value = match rule {
                RegisterRule::SameValue => get(*register),
                RegisterRule::Offset(offset) => Some(noise(cfa.wrapping_add_signed(*offset))),
                RegisterRule::ValOffset(offset) => Some(cfa.wrapping_add_signed(*offset)),
                RegisterRule::Register(other) => get(*other),
                RegisterRule::Expression(code) => Some(noise(self.run(code, Some(cfa), registers))),
                RegisterRule::ValExpression(code) => Some(self.run(code, Some(cfa), registers)),
                other => panic!("{other:?}"),
            };
            caller.set(Register(register.0 as u8), value);
        }
        caller.get(IP).map(|_| caller)
    }
}

/// Whether the code at `address` returns before it touches the frame pointer, according to iced.
fn is_past_frame(elf: &Elf, address: u64) -> bool {
    use iced_x86::Mnemonic::{Call, Leave, Pop, Push, Ret};

    let mut decoder = iced_x86::Decoder::new(64, elf.at(address), 0);
    let decisive = decoder.iter().find(|at| match at.mnemonic() {
        Pop => at.op0_register() == iced_x86::Register::RBP,
        other => matches!(other, Call | Leave | Push | Ret),
    });
    decisive.unwrap().mnemonic() == Ret
}

/// How many of the compared rules had each action and method.
pub type Census = BTreeMap<String, usize>;

/// Compares the compiled rules of `ours` with every row of the `.eh_frame` of `truth`.
pub fn compare(ours: &Elf, truth: &Elf, name: &str) -> Census {
    let dwarf = Dwarf::new(truth);
    let mut census = Census::new();

    dwarf.each_row(|row, signal| {
        let (start, end) = (row.start_address(), row.end_address());
        // An expression may depend on the address.
        let exact = match row.cfa() {
            CfaRule::Expression(_) => start..end.min(start + 64),
            _ => start..start + 1,
        };
        let last = Some(end - 1).filter(|last| !exact.contains(last));
        let places = exact.chain(last).map(|address| (address, Position::Exact));

        for (address, position) in places.chain([(end, Position::AfterCall)]) {
            let at = format_args!("{name} at {address:#x}, {position:?}").to_string();
            let registers = registers_at(address);
            let expected = dwarf.caller(row, &registers);
            let rule = ours.rule(address, position).expect(&at);

            // The last byte is counted as a return address.
            if position == Position::AfterCall || Some(address) != last {
                *census.entry(format!("{:?}", rule.action)).or_default() += 1;
                *census.entry(format!("{:?}", rule.method)).or_default() += 1;
            }
            let Some(mut expected) = expected else {
                assert_eq!(rule.action, Action::Outermost, "{at}");
                continue;
            };
            assert_eq!(rule.action == Action::Signal, signal, "{at}");

            match rule.action {
                Action::Signal => continue,
                Action::Evaluate => {
                    let found =
                        Image::evaluate_last(LOAD + address, &registers, &mut Noise).expect(&at);
                    assert_eq!(values(&found.registers), values(&expected), "{at}");
                    assert_eq!(found.signal, signal, "{at}");
                    continue;
                }
                Action::FromSp | Action::FromFp | Action::General => {}
                other => panic!("{at}: {other:?}"),
            }
            let is_expression = |register: &Register| {
                let column = row.register(gimli::Register(register.0.into()));
                matches!(column, RegisterRule::Expression(_))
            };
            // The last byte of a row may lie inside an instruction, where no thread stops.
            if is_expression(&FP) && position == Position::Exact && Some(address) == last {
                continue;
            }
            if position == Position::Exact && is_expression(&FP) && rule.row.fp == Saved::Same {
                assert!(is_past_frame(ours, address), "{at}");
                *census.entry("Repaired".into()).or_default() += 1;
                for register in CALLEE_SAVED.into_iter().chain([FP]).filter(is_expression) {
                    expected.set(register, registers.get(register));
                }
            }
            for (register, value) in apply(&rule.row, &registers) {
                assert_eq!(value, expected.get(register), "{at}: {register:?}");
            }
        }
    });
    println!("{name}: {census:?}");
    census
}
