// SPDX-License-Identifier: GPL-2.0 OR MIT

//! pprof's gzipped protocol buffer. The field numbers are those of its `profile.proto`.

use std::io::{self, Write};
use std::rc::Rc;
use std::time::UNIX_EPOCH;

use flate2::write::GzEncoder;
use flate2::Compression;
use rustc_hash::FxHashMap;

use crate::profile::{Location, Profile, Stack, Unit};

/// A message as it goes on the wire.
#[derive(Default)]
struct Message(Vec<u8>);

impl Message {
    fn varint(&mut self, mut value: u64) {
        while value >= 0x80 {
            self.0.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.0.push(value as u8);
    }

    fn number(&mut self, field: u64, value: u64) {
        self.varint(field << 3);
        self.varint(value);
    }

    fn bytes(&mut self, field: u64, bytes: &[u8]) {
        self.varint((field << 3) | 2);
        self.varint(bytes.len() as u64);
        self.0.extend(bytes);
    }

    fn packed(&mut self, field: u64, values: &[u64]) {
        let mut packed = Self::default();
        values.iter().for_each(|&value| packed.varint(value));
        self.bytes(field, &packed.0);
    }

    /// A message of numbers alone, in fields 1, 2 and so on.
    fn of(values: &[u64]) -> Self {
        let mut message = Self::default();
        for (field, &value) in (1..).zip(values).filter(|(_, &value)| value != 0) {
            message.number(field, value);
        }
        message
    }
}

const SAMPLE_TYPE: u64 = 1;
const SAMPLE: u64 = 2;
const MAPPING: u64 = 3;
const LOCATION: u64 = 4;
const FUNCTION: u64 = 5;
const STRING_TABLE: u64 = 6;
const TIME_NANOS: u64 = 9;
const DURATION_NANOS: u64 = 10;
const PERIOD_TYPE: u64 = 11;
const PERIOD: u64 = 12;

/// Appends each string, function, mapping and location when it is first used.
#[derive(Default)]
struct Encoder {
    out: Message,
    strings: FxHashMap<String, u64>,
    functions: FxHashMap<(u64, u64), u64>,
    mappings: FxHashMap<(u64, u64), u64>,
    locations: FxHashMap<*const Location, u64>,
}

impl Encoder {
    fn string(&mut self, text: &str) -> u64 {
        if let Some(&index) = self.strings.get(text) {
            return index;
        }
        let index = self.strings.len() as u64;
        self.strings.insert(text.into(), index);
        self.out.bytes(STRING_TABLE, text.as_bytes());
        index
    }

    fn value_type(&mut self, field: u64, name: &str, unit: &str) {
        let message = Message::of(&[self.string(name), self.string(unit)]);
        self.out.bytes(field, &message.0);
    }

    fn function(&mut self, name: &str, file: &str) -> u64 {
        let (name, file) = (self.string(name), self.string(file));
        let id = self.functions.len() as u64 + 1;

        *self.functions.entry((name, file)).or_insert_with(|| {
            // With no system name, pprof leaves the name as it is.
            self.out
                .bytes(FUNCTION, &Message::of(&[id, name, 0, file]).0);
            id
        })
    }

    /// Each binary is mapped at 0, so that a location's address is its file offset.
    fn mapping(&mut self, path: &str, build_id: &str) -> u64 {
        let (path, build_id) = (self.string(path), self.string(build_id));
        let id = self.mappings.len() as u64 + 1;

        *self.mappings.entry((path, build_id)).or_insert_with(|| {
            // The last four say that functions, files, lines and inlined calls are filled in.
            let fields = [id, 0, 1 << 47, 0, path, build_id, 1, 1, 1, 1];
            self.out.bytes(MAPPING, &Message::of(&fields).0);
            id
        })
    }

    fn location(&mut self, location: &Rc<Location>) -> u64 {
        const LINE: u64 = 4;

        if let Some(&id) = self.locations.get(&Rc::as_ptr(location)) {
            return id;
        }
        let id = self.locations.len() as u64 + 1;
        let mapping = match &location.binary {
            Some(binary) => self.mapping(&binary.path, &binary.build_id),
            None if location.in_kernel => self.mapping("[kernel]", ""),
            None => self.mapping("[other]", ""),
        };
        let mut message = Message::of(&[id, mapping, location.offset]);

        for function in &location.functions {
            let source = function.source.as_ref();
            let (file, line) = source.map_or(("", 0), |(file, line)| (file, *line));
            let function = self.function(&location.label(function), file);
            message.bytes(LINE, &Message::of(&[function, line.into()]).0);
        }
        self.out.bytes(LOCATION, &message.0);
        self.locations.insert(Rc::as_ptr(location), id);
        id
    }

    fn sample(&mut self, stack: &Stack, values: &[u64]) {
        let ids: Vec<_> = stack.locations.iter().map(|l| self.location(l)).collect();
        let label = Message::of(&[self.string("thread"), self.string(&stack.thread)]);
        let mut sample = Message::default();

        sample.packed(1, &ids);
        sample.packed(2, values);
        sample.bytes(3, &label.0);
        self.out.bytes(SAMPLE, &sample.0);
    }
}

pub fn write(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    let mut encoder = Encoder::default();
    encoder.string("");

    let (unit, period) = match profile.unit {
        Unit::Ticks(period) => ("nanoseconds", period.as_nanos() as u64),
        Unit::Nanoseconds => ("nanoseconds", 1),
        Unit::Hits => ("count", 1),
    };
    encoder.value_type(SAMPLE_TYPE, "samples", "count");
    encoder.value_type(SAMPLE_TYPE, &profile.event, unit);
    encoder.value_type(PERIOD_TYPE, &profile.event, unit);
    // Readers take the first mapping for the main program.
    if let Some(program) = &profile.program {
        encoder.mapping(&program.path, &program.build_id);
    }
    for stack in &profile.stacks {
        let weight = stack.tally.weight.saturating_mul(period);
        encoder.sample(stack, &[stack.tally.samples, weight]);
    }

    let mut message = encoder.out;
    let start = profile.start.duration_since(UNIX_EPOCH).unwrap_or_default();
    message.number(TIME_NANOS, start.as_nanos() as u64);
    message.number(DURATION_NANOS, profile.duration.as_nanos() as u64);
    message.number(PERIOD, period);

    let mut gzip = GzEncoder::new(out, Compression::default());
    gzip.write_all(&message.0)?;
    gzip.finish().map(drop)
}
