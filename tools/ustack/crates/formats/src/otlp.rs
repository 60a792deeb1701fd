// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A request of OTLP's profiles service, in version 1.10 of the protocol.

use std::collections::BTreeMap;
use std::ptr;
use std::time::UNIX_EPOCH;

use opentelemetry_proto::tonic::collector::profiles::v1development::ExportProfilesServiceRequest;
use opentelemetry_proto::tonic::common::v1::{any_value, AnyValue, InstrumentationScope, KeyValue};
use opentelemetry_proto::tonic::profiles::v1development as proto;
use opentelemetry_proto::tonic::resource::v1::Resource;
use prost::Message;
use rustc_hash::FxHashMap;

use super::labels::{self, Value, CONTAINER_ID};
use super::pprof::MAPPING_END;
use super::table::Table;
use ustack_profile::{Binary, Function, Location, LocationId, Profile, Stack, Unit};

/// The attributes of a resource, by their keys.
pub type Attributes = BTreeMap<String, String>;

/// The weight of each stack and set of attributes.
type Samples = FxHashMap<(i32, Vec<i32>), u64>;

fn any(value: Value) -> AnyValue {
    let value = Some(match value {
        Value::Text(text) => any_value::Value::StringValue(text.into()),
        Value::Number(number) => any_value::Value::IntValue(number.into()),
    });

    AnyValue { value }
}

/// What a location has besides its address, as indexes.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
struct Described {
    mapping: i32,
    lines: u32,
    frame_type: Option<i32>,
}

/// The dictionary that all profiles of a request share.
#[derive(Default)]
struct Dictionary<'a> {
    strings: Table<String>,
    /// The key's string, and the value.
    attributes: Table<Option<(i32, Value<'a>)>>,
    mappings: Table<proto::Mapping>,
    functions: Table<proto::Function>,
    lines: Table<Vec<proto::Line>>,
    /// The address, and the rest.
    locations: Table<(u64, Described)>,
    /// By the address of a location's functions, which many share, and whether it is guessed.
    described: FxHashMap<(*const Function, bool), Described>,
    /// By the address of the binary.
    mapping_indexes: FxHashMap<*const Binary, i32>,
    /// By [`LocationId`], once a sample has the location.
    location_indexes: Vec<Option<i32>>,
    stacks: Table<proto::Stack>,
}

impl<'a> Dictionary<'a> {
    fn string(&mut self, text: &str) -> i32 {
        self.strings.index(text) as i32
    }

    fn attribute(&mut self, key: &str, value: Value<'a>) -> i32 {
        let key = self.string(key);

        self.attributes.index(&Some((key, value))) as i32
    }

    fn value_type(&mut self, name: &str, unit: &str) -> proto::ValueType {
        proto::ValueType {
            type_strindex: self.string(name),
            unit_strindex: self.string(unit),
        }
    }

    fn mapping(&mut self, binary: &'a Binary) -> i32 {
        if let Some(&index) = self.mapping_indexes.get(&ptr::from_ref(binary)) {
            return index;
        }
        let id = (!binary.build_id.is_empty()).then_some(Value::Text(&binary.build_id));
        let id = id.map(|id| self.attribute("process.executable.build_id.gnu", id));
        let mapping = proto::Mapping {
            memory_limit: MAPPING_END,
            filename_strindex: self.string(&binary.path),
            attribute_indices: Vec::from_iter(id),
            ..Default::default()
        };

        let index = self.mappings.add(mapping) as i32;
        self.mapping_indexes.insert(binary, index);
        index
    }

    fn describe(&mut self, location: &'a Location) -> Described {
        let (mapping, kind) = match &location.binary {
            Some(binary) => (self.mapping(binary), Some("native")),
            None => (0, location.in_kernel.then_some("kernel")),
        };
        let kind = kind.map(|kind| self.attribute("profile.frame.type", Value::Text(kind)));
        let lines = location.functions.iter().map(|function| {
            let source = function.source.as_ref();
            let (file, line) = source.map_or(("", 0), |(file, line)| (file, *line));
            let function = proto::Function {
                name_strindex: self.string(&location.label(function)),
                filename_strindex: self.string(file),
                ..Default::default()
            };
            proto::Line {
                function_index: self.functions.add(function) as i32,
                line: line.into(),
                column: 0,
            }
        });
        let lines = lines.collect();

        Described {
            mapping,
            lines: self.lines.add(lines),
            frame_type: kind,
        }
    }

    fn location(&mut self, profile: &'a Profile, id: LocationId) -> i32 {
        if let Some(index) = self.location_indexes[id as usize] {
            return index;
        }
        let location = profile.location(id);
        let key = (location.functions.as_ptr(), location.guessed);
        let known = self.described.get(&key).copied();
        let described = known.unwrap_or_else(|| self.describe(location));
        self.described.insert(key, described);

        let index = self.locations.add((location.offset, described)) as i32;
        self.location_indexes[id as usize] = Some(index);
        index
    }

    /// What tells a sample from the others: its stack and its attributes.
    fn identity(&mut self, profile: &'a Profile, stack: &'a Stack) -> (i32, Vec<i32>) {
        let location_indices = stack
            .locations
            .iter()
            .map(|&id| self.location(profile, id))
            .collect();
        let index = self.stacks.add(proto::Stack { location_indices });
        let attributes = labels::of(stack).map(|label| self.attribute(label.in_otlp, label.value));

        (index as i32, attributes.collect())
    }

    fn into_proto(self) -> proto::ProfilesDictionary {
        let attribute = |entry: Option<_>| proto::KeyValueAndUnit {
            key_strindex: entry.map_or(0, |(key, _)| key),
            value: entry.map(|(_, value)| any(value)),
            unit_strindex: 0,
        };
        let lines = self.lines.into_vec();
        let location = |(address, it): (_, Described)| proto::Location {
            mapping_index: it.mapping,
            address,
            lines: lines[it.lines as usize].clone(),
            attribute_indices: Vec::from_iter(it.frame_type),
        };
        let (attributes, locations) = (self.attributes.into_vec(), self.locations.into_vec());

        proto::ProfilesDictionary {
            mapping_table: self.mappings.into_vec(),
            location_table: locations.into_iter().map(location).collect(),
            function_table: self.functions.into_vec(),
            link_table: vec![proto::Link::default()],
            string_table: self.strings.into_vec(),
            attribute_table: attributes.into_iter().map(attribute).collect(),
            stack_table: self.stacks.into_vec(),
        }
    }
}

fn resource(machine: &Attributes, container: Option<&str>) -> Resource {
    let mut all = machine.clone();
    all.extend(container.map(|id| (CONTAINER_ID.into(), id.into())));
    let attribute = |(key, value): (String, String)| KeyValue {
        key,
        value: Some(any(Value::Text(&value))),
        ..Default::default()
    };

    Resource {
        attributes: all.into_iter().map(attribute).collect(),
        ..Default::default()
    }
}

/// Each container is a resource of its own, since that is where the Collector looks for its ID.
pub fn encode(profile: &Profile, machine: &Attributes) -> Vec<u8> {
    let mut dictionary = Dictionary {
        location_indexes: vec![None; profile.locations.len()],
        ..Dictionary::default()
    };
    let mut by_container: BTreeMap<Option<&str>, Samples> = BTreeMap::new();

    for stack in &profile.stacks {
        let samples = by_container.entry(labels::container(stack)).or_default();
        let weight = samples
            .entry(dictionary.identity(profile, stack))
            .or_default();
        *weight = weight.saturating_add(stack.tally.weight);
    }
    // An idle period is told too, so that it does not look like a lost one.
    if by_container.is_empty() {
        by_container.insert(None, Samples::default());
    }

    let (unit, period) = profile.unit.scale();
    let period_type = dictionary.value_type(&profile.event, unit);
    let sample_type = match profile.unit {
        Unit::Ticks(_) => dictionary.value_type("samples", "count"),
        _ => period_type,
    };
    let start = profile.start.duration_since(UNIX_EPOCH).unwrap_or_default();
    let sample = |((stack_index, attribute_indices), weight): (_, u64)| proto::Sample {
        stack_index,
        attribute_indices,
        values: vec![weight.try_into().unwrap_or(i64::MAX)],
        ..Default::default()
    };
    let of_container = |(container, samples): (_, Samples)| proto::ResourceProfiles {
        resource: Some(resource(machine, container)),
        scope_profiles: vec![proto::ScopeProfiles {
            scope: Some(InstrumentationScope {
                name: "ustack".into(),
                version: env!("CARGO_PKG_VERSION").into(),
                ..Default::default()
            }),
            profiles: vec![proto::Profile {
                sample_type: Some(sample_type),
                samples: samples.into_iter().map(sample).collect(),
                time_unix_nano: start.as_nanos() as u64,
                duration_nano: profile.duration.as_nanos() as u64,
                period_type: Some(period_type),
                period: period as i64,
                // By this a server can tell a retry from a new profile.
                profile_id: fastrand::u128(1..).to_ne_bytes().into(),
                ..Default::default()
            }],
            ..Default::default()
        }],
        ..Default::default()
    };

    ExportProfilesServiceRequest {
        resource_profiles: by_container.into_iter().map(of_container).collect(),
        dictionary: Some(dictionary.into_proto()),
    }
    .encode_to_vec()
}
