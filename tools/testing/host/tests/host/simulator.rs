// SPDX-License-Identifier: GPL-2.0

//! A made-up thread that calls, builds frames and takes signals, and keeps a shadow stack.

use std::collections::BTreeMap;

use fastrand::Rng;
use ustack_host::process::Closures;
use ustack_host::process::RecentRules;
use ustack_host::walk::arch::{Register, CALLEE_SAVED, FP, IP, SP};
use ustack_host::walk::code::Around;
use ustack_host::walk::fast_path::Ready;
use ustack_host::walk::machine::{Address, Frame, Memory, Position, Registers, WordSize};
use ustack_host::walk::packed::PackedRule;
use ustack_host::walk::process::{Code, Process};
use ustack_host::walk::recent::Recent;
use ustack_host::walk::rule::{Action, Cfa, Row, Rule, Saved};
use ustack_host::walk::trace::{End, Method};
use ustack_host::walks::{checked_trace, Trace};

/// The DWARF numbers of `gregs` in the C library's `ucontext_t`, which start 40 bytes into it.
const GREGS: [u8; 17] = [8, 9, 10, 11, 12, 13, 14, 15, 5, 4, 6, 3, 1, 0, 2, 7, 16];

/// How a function finds its frame.
#[derive(Clone, Copy)]
pub enum Shape {
    Fixed,
    /// By a register that it has saved.
    Based(Register),
    /// By a stack pointer that it keeps on the stack.
    Spilled,
}

/// What says so.
#[derive(Clone, Copy, PartialEq)]
pub enum Described {
    EhFrame,
    /// By SFrame, with the registers that `.eh_frame` adds.
    SFrame,
    /// By a row that fits no rule.
    Expression,
    Nowhere,
}

/// What is known of one address.
#[derive(Clone)]
pub struct Site {
    pub rule: Result<Rule, End>,
    position: Position,
    /// The row, the registers here and the caller's.
    truth: Option<(Row, Registers, Registers)>,
}

#[derive(Clone)]
pub struct Simulator {
    pub random: Rng,
    recent: RecentRules,
    pub word: WordSize,
    pub registers: Registers,
    pub memory: BTreeMap<u64, u64>,
    pub sites: BTreeMap<u64, Site>,
    /// The frames, outermost first.
    pub shadow: Vec<(u64, Method)>,
    /// The stack pointer of a program's entry code.
    pub first_frame: Option<u64>,
    /// The addresses in code that follow no call.
    pub after_no_call: Vec<u64>,
    /// The word that was read last. As in the module, the fast path reads only that stack.
    last_read: u64,
    /// Where the next walk starts.
    pub first: Frame,
    /// The rule that was looked up last.
    last_rule: Option<Rule>,
    /// The site that the running function is at, once it has an address.
    pending: Site,
}

impl Simulator {
    /// A thread in its outermost function.
    pub fn new(seed: u64, word: WordSize) -> Self {
        let mut random = Rng::with_seed(seed);
        let mut registers = Registers::new(std::array::from_fn(|_| random.u64(1..0x1000)));

        registers.set(SP, Some(0x8000_0000));
        Self {
            random,
            recent: RecentRules::default(),
            word,
            registers,
            memory: BTreeMap::new(),
            sites: BTreeMap::new(),
            shadow: Vec::new(),
            first_frame: None,
            last_read: 0,
            first: Frame::UNKNOWN,
            last_rule: None,
            after_no_call: Vec::new(),
            pending: Site {
                rule: Ok(Rule::without_row(Method::EhFrame, Action::Outermost)),
                position: Position::AfterCall,
                truth: None,
            },
        }
    }

    pub fn get(&self, register: Register) -> u64 {
        self.registers.get(register).unwrap()
    }

    pub fn set(&mut self, register: Register, value: u64) {
        self.registers.set(register, Some(value));
    }

    /// Says otherwise how to leave the running function.
    pub fn describe(&mut self, rule: Result<Rule, End>) {
        self.pending.rule = rule;
    }

    fn push(&mut self, value: u64) {
        self.set(SP, self.get(SP) - self.word as u64);
        self.memory.insert(self.get(SP), value);
    }

    fn push_junk(&mut self) {
        for _ in 0..self.random.usize(..6) {
            let junk = self.random.u32(..);
            self.push(junk.into());
        }
    }

    /// Gives the running function an address of its own.
    fn stop(&mut self, position: Position) -> u64 {
        let address = 0x1_0000 + 16 * self.sites.len() as u64;
        let mut site = self.pending.clone();

        self.set(IP, address);
        site.position = position;
        if let Some((_, registers, _)) = &mut site.truth {
            *registers = self.registers;
        }
        self.sites.insert(address, site);
        address
    }

    /// Calls a function, which builds its frame.
    pub fn call(&mut self, shape: Shape, described: Described) -> &mut Self {
        let return_address = self.stop(Position::AfterCall);
        let (caller, cfa) = (self.registers, self.get(SP));
        let mut row = Row::function_entry(self.word);

        self.push(return_address);
        let columns = [&mut row.fp].into_iter().chain(&mut row.callee_saved);
        for (register, saved) in [FP].into_iter().chain(CALLEE_SAVED).zip(columns) {
            let is_base = matches!(shape, Shape::Based(base) if base == register);
            if !is_base && self.random.bool() {
                continue;
            }
            self.push(self.get(register));
            *saved = Saved::AtCfa(-((cfa - self.get(SP)) as i32));
            let data = self.random.u64(1..0x1000);
            self.set(register, if is_base { self.get(SP) } else { data });
        }
        self.push_junk();
        row.cfa = match shape {
            Shape::Fixed => Cfa::at(SP, (cfa - self.get(SP)) as i32),
            Shape::Based(base) => Cfa::at(base, (cfa - self.get(base)) as i32),
            Shape::Spilled => {
                self.push(cfa - 8);
                Cfa {
                    then_load: Some(8),
                    ..Cfa::at(SP, 0)
                }
            }
        };

        let rule = match described {
            Described::EhFrame => Rule::new(Method::EhFrame, &row, self.word),
            Described::SFrame => Rule::new(Method::SFrame, &row, self.word),
            Described::Expression => Rule::without_row(Method::EhFrame, Action::Evaluate),
            Described::Nowhere => Rule::frame_pointer(self.word),
        };
        self.shadow.push((return_address, rule.method));
        self.pending.rule = Ok(rule);
        self.pending.truth = Some((row, Registers::unknown(), caller));
        self
    }

    /// Takes a signal, whose handler runs on the stack that ends at `top`.
    pub fn signal(&mut self, top: u64) -> &mut Self {
        let interrupted = self.stop(Position::Exact);

        self.shadow.push((interrupted, Method::Signal));
        let context = top - 1024;
        for (slot, number) in (5..).zip(GREGS) {
            let value = self.get(Register(number));
            self.memory.insert(context + 8 * slot, value);
            self.set(Register(number), slot);
        }
        self.set(SP, context);
        self.pending.rule = Ok(Rule::without_row(Method::EhFrame, Action::Signal));
        self.pending.truth = None;
        self.call(Shape::Fixed, Described::EhFrame)
    }

    /// Enters the kernel. The shadow stack is then innermost first.
    pub fn halt(&mut self, position: Position) -> Frame {
        let address = self.stop(position);

        self.last_read = self.get(SP);
        self.shadow.push((address, Method::Registers));
        self.shadow.reverse();
        Frame {
            registers: self.registers,
            position,
            features: Default::default(),
        }
    }

    pub fn walk_from(&mut self, first: &Frame) -> Trace {
        self.first = first.clone();
        checked_trace(self, self.word, 200)
    }

    pub fn walk(&mut self) -> Trace {
        let first = self.halt(Position::Exact);

        self.walk_from(&first)
    }
}

impl Memory for Simulator {
    fn read(&mut self, address: Address, size: WordSize) -> Result<u64, End> {
        assert_eq!(size, self.word);
        self.last_read = address.0;
        self.memory.get(&address.0).copied().ok_or(End::Unreadable)
    }
}

impl Process for Simulator {
    fn first_frame(&self) -> Frame {
        self.first.clone()
    }

    /// Now and then something is not at hand.
    fn fast_path(&mut self) -> Option<(Recent<'_>, impl Ready)> {
        let (memory, missing, near) = (&self.memory, self.random.u64(..32), self.last_read);
        let word_at = move |at: Address| {
            (memory.get(&at.0).copied())
                .filter(|_| at.0 / 8 % 32 != missing && at.0.abs_diff(near) < 1 << 20)
        };

        let (sites, word) = (&self.sites, self.word);
        let row = move |ip: Address, _| {
            let site = sites.get(&ip.0).filter(|_| ip.0 % 4 != missing % 4)?;

            PackedRule::new(&site.rule.ok()?, word)
        };

        (self.random.u8(..16) != 0).then_some((self.recent.borrow(), Closures(word_at, row)))
    }

    fn look_up(&mut self, ip: Address, position: Position, _: bool) -> Result<Code, End> {
        let Some(site) = self.sites.get(&ip.0) else {
            return Ok(Code::None);
        };

        assert_eq!(position, site.position, "{ip:x?}");
        let rule = self.last_rule.insert(site.rule?);
        Ok(Code::Compiled(
            PackedRule::new(rule, self.word).unwrap_or(PackedRule::LONG),
        ))
    }

    fn unpack(&mut self, packed: PackedRule, rule: &mut Rule) -> Result<(), End> {
        *rule = packed.unpack().or(self.last_rule).unwrap();
        Ok(())
    }

    fn is_code(&mut self, address: Address, _: bool) -> bool {
        self.sites.contains_key(&address.0.wrapping_add(1))
    }

    fn evaluate(&mut self, ip: Address, known: &mut Registers) -> Result<bool, End> {
        let (row, here, caller) = self.sites[&ip.0].truth.as_ref().unwrap();
        let mut registers = Registers::unknown();

        known.get(row.cfa.base).ok_or(End::NoRule)?;
        let columns = [(SP, Saved::Unknown), (IP, row.return_address), (FP, row.fp)];
        for (register, saved) in CALLEE_SAVED
            .into_iter()
            .zip(row.callee_saved)
            .chain(columns)
        {
            let value = known.get(register);
            assert!(
                value.is_none() || value == here.get(register),
                "{register:?}"
            );
            let lost = saved == Saved::Same && value.is_none();
            registers.set(register, caller.get(register).filter(|_| !lost));
        }
        *known = registers;
        Ok(false)
    }

    fn code_around(&mut self, ip: Address, _: Position, _: bool) -> Option<Around> {
        let mut bytes = [0x90; 32];

        if !self.after_no_call.contains(&ip.0) {
            bytes[11..16].copy_from_slice(&[0xe8, 1, 2, 0, 0]);
        }
        Some(Around::new(bytes))
    }

    fn initial_sp(&self) -> Option<Address> {
        self.first_frame.map(Address)
    }
}
