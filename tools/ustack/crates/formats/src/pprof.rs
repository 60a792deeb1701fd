// SPDX-License-Identifier: GPL-2.0 OR MIT

//! pprof's gzipped protocol buffer.

use std::io::{self, Write};
use std::time::UNIX_EPOCH;

use prost::Message;

use super::gzip;
use super::labels::{self, Value};
use super::table::Table;
use ustack_profile::{LocationId, Profile, Stack};

/// The fields of `profile.proto` that are used. Each is numbered on from the one before.
mod proto {
    use prost::Message;

    #[derive(Message)]
    pub struct Profile {
        #[prost(message, repeated)]
        pub sample_type: Vec<ValueType>,
        #[prost(message, repeated)]
        pub sample: Vec<Sample>,
        #[prost(message, repeated)]
        pub mapping: Vec<Mapping>,
        #[prost(message, repeated)]
        pub location: Vec<Location>,
        #[prost(message, repeated)]
        pub function: Vec<Function>,
        #[prost(string, repeated)]
        pub string_table: Vec<String>,
        #[prost(uint64, tag = "9")]
        pub time_nanos: u64,
        #[prost(uint64)]
        pub duration_nanos: u64,
        #[prost(message, required)]
        pub period_type: ValueType,
        #[prost(uint64)]
        pub period: u64,
    }

    #[derive(Clone, Message)]
    pub struct ValueType {
        #[prost(uint32)]
        pub name: u32,
        #[prost(uint32)]
        pub unit: u32,
    }

    #[derive(Message)]
    pub struct Sample {
        #[prost(uint32, repeated)]
        pub location_id: Vec<u32>,
        #[prost(uint64, repeated)]
        pub value: Vec<u64>,
        #[prost(message, repeated)]
        pub label: Vec<Label>,
    }

    #[derive(Message)]
    pub struct Label {
        #[prost(uint32)]
        pub key: u32,
        #[prost(uint32)]
        pub text: u32,
        #[prost(uint32)]
        pub number: u32,
    }

    #[derive(Message)]
    pub struct Mapping {
        #[prost(uint32)]
        pub id: u32,
        #[prost(uint64, tag = "3")]
        pub memory_limit: u64,
        #[prost(uint32, tag = "5")]
        pub filename: u32,
        #[prost(uint32)]
        pub build_id: u32,
        #[prost(bool)]
        pub has_functions: bool,
        #[prost(bool)]
        pub has_filenames: bool,
        #[prost(bool)]
        pub has_line_numbers: bool,
        #[prost(bool)]
        pub has_inline_frames: bool,
    }

    #[derive(Message)]
    pub struct Location {
        #[prost(uint32)]
        pub id: u32,
        #[prost(uint32)]
        pub mapping_id: u32,
        #[prost(uint64)]
        pub address: u64,
        #[prost(message, repeated)]
        pub line: Vec<Line>,
    }

    #[derive(Message)]
    pub struct Line {
        #[prost(uint32)]
        pub function_id: u32,
        #[prost(uint32)]
        pub line: u32,
    }

    /// With no system name, pprof leaves the name as it is.
    #[derive(Message)]
    pub struct Function {
        #[prost(uint32)]
        pub id: u32,
        #[prost(uint32)]
        pub name: u32,
        #[prost(uint32, tag = "4")]
        pub filename: u32,
    }
}

/// Each binary is mapped from 0 to here, so that a location's address is its file offset.
pub const MAPPING_END: u64 = 1 << 47;

/// IDs count from 1, so the index of a mapping or a function is its ID.
#[derive(Default)]
struct Encoder {
    strings: Table<String>,
    /// The name and the file.
    functions: Table<Option<(u32, u32)>>,
    /// The path and the build ID.
    mappings: Table<Option<(u32, u32)>>,
    /// By [`LocationId`]. It is 0 until a sample has the location.
    location_ids: Vec<u32>,
    locations: Vec<proto::Location>,
}

fn with_ids(table: Table<Option<(u32, u32)>>) -> impl Iterator<Item = (u32, (u32, u32))> {
    (1..).zip(table.into_vec().into_iter().flatten())
}

impl Encoder {
    fn pair(&mut self, first: &str, second: &str) -> (u32, u32) {
        (self.strings.index(first), self.strings.index(second))
    }

    fn value_type(&mut self, name: &str, unit: &str) -> proto::ValueType {
        let (name, unit) = self.pair(name, unit);

        proto::ValueType { name, unit }
    }

    fn mapping(&mut self, path: &str, build_id: &str) -> u32 {
        let mapping = self.pair(path, build_id);

        self.mappings.index(&Some(mapping))
    }

    fn location(&mut self, profile: &Profile, index: LocationId) -> u32 {
        if let id @ 1.. = self.location_ids[index as usize] {
            return id;
        }
        let location = profile.location(index);
        let id = self.locations.len() as u32 + 1;
        let mapping_id = match &location.binary {
            Some(binary) => self.mapping(&binary.path, &binary.build_id),
            None if location.in_kernel => self.mapping("[kernel]", ""),
            None => self.mapping("[other]", ""),
        };
        let lines = location.functions.iter().map(|function| {
            let source = function.source.as_ref();
            let (file, line) = source.map_or(("", 0), |(file, line)| (file, *line));
            let function = self.pair(&location.label(function), file);
            let function_id = self.functions.index(&Some(function));
            proto::Line { function_id, line }
        });
        let line = lines.collect();

        self.locations.push(proto::Location {
            id,
            mapping_id,
            address: location.offset,
            line,
        });
        self.location_ids[index as usize] = id;
        id
    }

    fn sample(&mut self, profile: &Profile, stack: &Stack, scale: u64) -> proto::Sample {
        let labels = labels::of(stack).map(|label| {
            let (text, number) = match label.value {
                Value::Text(text) => (text, 0),
                Value::Number(number) => ("", number),
            };
            let (key, text) = self.pair(label.in_pprof, text);
            proto::Label { key, text, number }
        });
        let weight = stack.tally.weight.saturating_mul(scale);

        proto::Sample {
            label: labels.collect(),
            location_id: stack
                .locations
                .iter()
                .map(|&it| self.location(profile, it))
                .collect(),
            value: vec![stack.tally.samples, weight],
        }
    }
}

pub fn write(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    let mut encoder = Encoder {
        location_ids: vec![0; profile.locations.len()],
        ..Encoder::default()
    };
    let (unit, period) = profile.unit.scale();
    let samples = encoder.value_type("samples", "count");
    let period_type = encoder.value_type(&profile.event, unit);

    // Readers take the first mapping for the main program.
    if let Some(program) = &profile.program {
        encoder.mapping(&program.path, &program.build_id);
    }
    let stacks = profile.stacks.iter();
    let sample = stacks
        .map(|stack| encoder.sample(profile, stack, period))
        .collect();

    let mapping = |(id, (filename, build_id))| proto::Mapping {
        id,
        memory_limit: MAPPING_END,
        filename,
        build_id,
        has_functions: true,
        has_filenames: true,
        has_line_numbers: true,
        has_inline_frames: true,
    };
    let function = |(id, (name, filename))| proto::Function { id, name, filename };
    let start = profile.start.duration_since(UNIX_EPOCH).unwrap_or_default();
    let message = proto::Profile {
        sample_type: vec![samples, period_type.clone()],
        sample,
        mapping: with_ids(encoder.mappings).map(mapping).collect(),
        location: encoder.locations,
        function: with_ids(encoder.functions).map(function).collect(),
        string_table: encoder.strings.into_vec(),
        time_nanos: start.as_nanos() as u64,
        duration_nanos: profile.duration.as_nanos() as u64,
        period_type,
        period,
    };

    out.write_all(&gzip(&message.encode_to_vec()))
}
