//! Encodes series as OTLP requests:
//! <https://github.com/open-telemetry/opentelemetry-proto/tree/main/opentelemetry/proto/profiles>.

use std::hash::Hash;
use std::io;

use indexmap::{IndexMap, IndexSet};
use prost::Message;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::series::{RESOURCE_LABELS, Series, time_of};
use super::{MAX_BYTES, gzip};
use crate::formats::otlp as wire;
use crate::pipeline::{Extent, FrameKind, Location, Origin, Profile, StackId, ValueType, View};

/// Appends gzipped requests, as many as it takes for each to be within the limit.
pub(super) fn pack(profile: &Profile, all: &[Series], bodies: &mut Vec<Vec<u8>>) -> io::Result<()> {
    let plain = request(profile, all, time_of(profile, bodies.len())).encode_to_vec();
    match all {
        [] => {}
        [only] if plain.len() > MAX_BYTES && only.table.rows.len() > 1 => {
            drop(plain);
            only.halves().chunks(1).try_for_each(|half| pack(profile, half, bodies))?;
        }
        [_, _, ..] if plain.len() > MAX_BYTES => {
            drop(plain);
            all.chunks(all.len().div_ceil(2)).try_for_each(|half| pack(profile, half, bodies))?;
        }
        _ => bodies.push(gzip(&plain)?),
    }
    Ok(())
}

fn request(profile: &Profile, all: &[Series], time: u64) -> wire::Request {
    let mut tables = Tables::default();
    let mut by_resource = IndexMap::<_, Vec<_>>::new();
    for series in all {
        by_resource.entry(&series.resource).or_default().extend(tables.profiles(profile, series, time));
    }
    let resources = by_resource.into_iter().map(|(resource, profiles)| {
        let attributes = RESOURCE_LABELS.iter().filter_map(|(label, key)| {
            Some(wire::KeyValue { key: (*key).into(), value: text(resource.get(label)?) })
        });
        let scope = wire::Scope { name: "stackreel".into(), version: env!("CARGO_PKG_VERSION").into() };
        wire::ResourceProfiles {
            resource: wire::Resource { attributes: attributes.collect() },
            scopes: vec![wire::ScopeProfiles { scope, profiles }],
        }
    });
    let dictionary = wire::Dictionary {
        mappings: tables.mappings.into_vec(),
        locations: tables.locations.into_vec(),
        functions: tables.functions.into_vec(),
        links: vec![()],
        strings: tables.strings.into_vec(),
        attributes: tables.attributes.into_vec(),
        stacks: tables.stacks.into_vec(),
    };
    wire::Request { resources: resources.collect(), dictionary }
}

fn text(text: &str) -> wire::Value {
    wire::Value { text: Some(text.into()) }
}

/// A table of OTLP's dictionary: distinct entries, of which the first must be the empty one.
struct DictionaryTable<T>(IndexSet<T, FxBuildHasher>);

impl<T: Default + Eq + Hash> Default for DictionaryTable<T> {
    fn default() -> Self {
        Self([T::default()].into_iter().collect())
    }
}

impl<T: Eq + Hash> DictionaryTable<T> {
    fn add(&mut self, entry: impl Into<T>) -> i32 {
        self.0.insert_full(entry.into()).0 as i32
    }

    fn into_vec(self) -> Vec<T> {
        self.0.into_iter().collect()
    }
}

#[derive(Default)]
struct Tables {
    mappings: DictionaryTable<wire::Mapping>,
    locations: DictionaryTable<wire::Location>,
    functions: DictionaryTable<wire::Function>,
    strings: DictionaryTable<String>,
    attributes: DictionaryTable<wire::Attribute>,
    stacks: DictionaryTable<wire::Stack>,
    /// The index in `locations` of each location that was added, by its index in the profile.
    known_locations: FxHashMap<u32, i32>,
}

impl Tables {
    /// One OTLP profile for each of the view's values.
    fn profiles(
        &mut self,
        profile: &Profile,
        Series { table, .. }: &Series,
        time: u64,
    ) -> Vec<wire::Profile> {
        let samples =
            table.rows.iter().map(|row| (self.stack(profile, row.stack), self.labels(&row.origin), row));
        let (samples, view): (Vec<_>, _) = (samples.collect(), &table.view);
        let each = view.values.iter().enumerate().map(|(index, value)| {
            let samples = samples.iter().filter(|(.., row)| row.values[index] != 0);
            let samples = samples.map(|(stack, attributes, row)| wire::Sample {
                stack: *stack,
                attributes: attributes.clone(),
                values: vec![row.values[index]],
            });
            // Backends know time off the CPU by this name, and by its having no period.
            let is_off_cpu = view.name == View::OFF_CPU;
            let name = if is_off_cpu { "off_cpu" } else { &value.name };
            wire::Profile {
                sample_type: self.value_type(&ValueType::new(name, &value.unit)),
                samples: samples.collect(),
                time,
                duration: profile.duration().as_nanos() as u64,
                period_type: (!is_off_cpu).then(|| self.value_type(&view.period_type)),
                period: if is_off_cpu { 0 } else { view.period.max(1) as i64 },
            }
        });
        each.filter(|profile| !profile.samples.is_empty()).collect()
    }

    fn value_type(&mut self, value: &ValueType) -> wire::ValueType {
        wire::ValueType { name: self.strings.add(&value.name), unit: self.strings.add(&value.unit) }
    }

    fn attribute(&mut self, key: &str, value: &str) -> i32 {
        let key = self.strings.add(key);
        self.attributes.add(wire::Attribute { key, value: Some(text(value)) })
    }

    fn labels(&mut self, origin: &Origin) -> Vec<i32> {
        let thread = origin.thread.as_ref().map(|thread| self.attribute("thread.name", &thread.name));
        thread
            .into_iter()
            .chain(origin.labels.iter().map(|(key, it)| self.attribute(key, &it.to_string())))
            .collect()
    }

    fn stack(&mut self, profile: &Profile, stack: StackId) -> i32 {
        let locations = profile.stacks().frames(stack).map(|index| match self.known_locations.get(&index) {
            Some(known) => *known,
            None => {
                let number = self.location(profile, &profile.locations()[index as usize]);
                *self.known_locations.entry(index).or_insert(number)
            }
        });
        let locations = locations.collect();
        self.stacks.add(wire::Stack { locations })
    }

    fn location(&mut self, profile: &Profile, location: &Location) -> i32 {
        let lines = location.functions().map(|it| {
            let (name, file) = (self.strings.add(it.name), self.strings.add(it.file));
            let function = wire::Function { name, file, start_line: it.start_line.into() };
            wire::Line { function: self.functions.add(function), line: it.line.into() }
        });
        let mut record = wire::Location { lines: lines.collect(), ..Default::default() };
        let kind = match location.kind {
            FrameKind::Kernel => "kernel",
            FrameKind::Managed(language) | FrameKind::Task(language) => language.frame_type(),
            _ => "native",
        };
        record.attributes = vec![self.attribute("profile.frame.type", kind)];
        if let Some(binary) = &location.binary {
            let (Extent { bias, start, end }, file) =
                (profile.extent(binary), self.strings.add(&*binary.path));
            let build_id = Some(&binary.build_id).filter(|id| !id.is_empty());
            let build_id = build_id.map(|id| self.attribute("process.executable.build_id.gnu", id));
            let mapping = wire::Mapping {
                start: bias.wrapping_add(start),
                limit: bias.wrapping_add(end),
                offset: start,
                file,
                attributes: Vec::from_iter(build_id),
            };
            (record.mapping, record.address) =
                (self.mappings.add(mapping), bias.wrapping_add(location.offset));
        }
        self.locations.add(record)
    }
}
