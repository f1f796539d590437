//! Encodes series as OTLP requests:
//! <https://github.com/open-telemetry/opentelemetry-proto/tree/main/opentelemetry/proto/profiles>.

use std::collections::BTreeMap;
use std::hash::Hash;
use std::io;

use indexmap::{IndexMap, IndexSet};
use prost::Message;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::labels::RESOURCE_LABELS;
use super::parts::{self, Part, Spacing};
use super::series::Series;
use crate::formats::otlp as wire;
use crate::pipeline::{Extent, FrameKind, Location, Origin, Profile, StackId, ValueType, View};

type Attributes = BTreeMap<String, String>;

/// Gzipped requests, in which each resource has the attributes in `defaults` unless it has its own.
pub(super) fn bodies(profile: &Profile, all: Vec<Series>, defaults: &Attributes) -> io::Result<Vec<Vec<u8>>> {
    parts::bodies(profile, all.iter().flat_map(Series::by_value), Spacing::Millisecond, |parts| {
        parts::gzip(&request(profile, &parts, defaults).encode_to_vec())
    })
}

fn request(profile: &Profile, parts: &[Part], defaults: &Attributes) -> wire::Request {
    let mut tables = Tables::default();
    let mut by_resource = IndexMap::<_, Vec<_>>::new();
    for part in parts {
        by_resource.entry(&part.series.resource).or_default().push(tables.profile(profile, part));
    }
    let resources = by_resource.into_iter().map(|(resource, profiles)| {
        let own = RESOURCE_LABELS.iter().filter_map(|(label, key)| Some((*key, &**resource.get(*label)?)));
        let all: BTreeMap<_, _> = defaults.iter().map(|(key, it)| (&**key, &**it)).chain(own).collect();
        let attributes = all.into_iter().map(|(key, it)| wire::KeyValue { key: key.into(), value: text(it) });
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

/// OTLP has no name for a kind of profile, so Pyroscope
/// [derives one](https://github.com/grafana/pyroscope/blob/main/pkg/ingester/otlp/convert.go) from these types.
struct ProfileType {
    sample_type: ValueType,
    /// Parca refuses a profile that has none.
    period_type: ValueType,
    period: u64,
    /// How much of the view's value a sent value of 1 stands for.
    sample_weight: u64,
}

impl ProfileType {
    fn of(series: &Series) -> Self {
        let (view, value) = (&series.table.view, series.table.view.values[0].clone());
        let period = view.period.max(1);
        match &*view.name {
            // Time on the CPU is known by its being counted in periods. If all of it is less than one period,
            // the period is shortened, so that it does not round to an empty profile.
            View::ON_CPU if value == ValueType::new("cpu", "nanoseconds") => {
                let total = series.table.rows.iter().map(|row| row.values[0].unsigned_abs());
                let period = period.min(total.fold(0, u64::saturating_add));
                Self { sample_type: ValueType::samples(), period_type: value, period, sample_weight: period }
            }
            // Time off the CPU is known by this name, and by a period of 0.
            View::OFF_CPU => {
                let sample_type = ValueType::new("off_cpu", &value.unit);
                Self { period_type: sample_type.clone(), sample_type, period: 0, sample_weight: 1 }
            }
            // Any other is named after its period's type, which must therefore tell the views apart.
            _ => {
                let period_type = ValueType::new(&series.name(), &view.period_type.unit);
                Self { sample_type: value, period_type, period, sample_weight: 1 }
            }
        }
    }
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
    fn profile(&mut self, profile: &Profile, Part { series, time, .. }: &Part) -> wire::Profile {
        let kind = ProfileType::of(series);
        // The running total is rounded and not each value, so that the errors do not add up.
        let (unit, mut total, mut sent) = (i128::from(kind.sample_weight), 0, 0);
        let samples = series.table.rows.iter().filter_map(|row| {
            total += i128::from(row.values[0]);
            let value = (total + unit / 2).div_euclid(unit) - sent;
            sent += value;
            (value != 0).then(|| wire::Sample {
                stack: self.stack(profile, row.stack),
                attributes: self.labels(&row.origin),
                values: vec![value as i64],
            })
        });
        wire::Profile {
            samples: samples.collect(),
            sample_type: self.value_type(&kind.sample_type),
            time: *time,
            duration: profile.duration().as_nanos() as u64,
            period_type: Some(self.value_type(&kind.period_type)),
            period: kind.period as i64,
        }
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
