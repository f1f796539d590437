//! Reads requests back without the crate's help, and refuses what the real servers would.

use std::collections::BTreeMap;

use opentelemetry_proto::tonic::collector::profiles::v1development::ExportProfilesServiceRequest;
use opentelemetry_proto::tonic::common::v1::{AnyValue, any_value};
use opentelemetry_proto::tonic::profiles::v1development::{Sample, ValueType};
use prost::Message;
use prost::encoding::decode_varint;

use crate::support::{Stacks, unzip};

/// One kind of value of one profile.
#[derive(Clone, Debug)]
pub struct Stored {
    pub labels: BTreeMap<String, String>,
    /// As `name/unit`.
    pub value: String,
    pub time: u64,
    pub duration: u64,
    /// Each begins with its sample's labels, as `key=value`.
    pub stacks: Stacks,
}

/// A message's fields of one number: their bytes, which for a number are its varint.
fn fields(mut message: &[u8], wanted: u64) -> Vec<&[u8]> {
    let mut found = Vec::new();
    while !message.is_empty() {
        let key = decode_varint(&mut message).unwrap();
        let length = match key & 7 {
            0 => message.iter().position(|byte| *byte < 0x80).unwrap() + 1,
            2 => decode_varint(&mut message).unwrap() as usize,
            kind => panic!("a field of kind {kind}"),
        };
        found.extend(message.split_off(..length).filter(|_| key >> 3 == wanted));
    }
    found
}

fn numbers(message: &[u8], field: u64) -> Vec<u64> {
    let bytes = fields(message, field).concat();
    let mut rest = &*bytes;
    std::iter::from_fn(|| decode_varint(&mut rest).ok()).collect()
}

fn number(message: &[u8], field: u64) -> u64 {
    numbers(message, field).pop().unwrap_or(0)
}

fn is_name(name: &str) -> bool {
    let is_plain = name.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'_');
    is_plain && name.len() <= 1024 && name.starts_with(|it: char| !it.is_ascii_digit())
}

fn check(holds: bool, rule: &str) -> Result<(), String> {
    if holds { Ok(()) } else { Err(format!("it breaks the rule of {rule}")) }
}

/// The labels in field 1 of `message`, which Pyroscope and Parca check alike.
fn labels(message: &[u8]) -> Result<BTreeMap<String, String>, String> {
    let text = |pair, field| String::from_utf8(fields(pair, field).concat()).unwrap();
    let pairs = fields(message, 1);
    let labels: BTreeMap<_, _> = pairs.iter().map(|pair| (text(pair, 1), text(pair, 2))).collect();
    check(labels.len() == pairs.len(), "distinct labels")?;
    check(labels.get("__name__").is_some_and(|it| is_name(it)), "a name").map(|()| labels)
}

/// As Parca's `pkg/normalizer` reads a `WriteRawRequest`. It keeps no label of a sample.
pub fn parca(body: &[u8]) -> Result<Vec<Stored>, String> {
    let mut stored = Vec::new();
    for series in fields(body, 2) {
        let labels = labels(&fields(series, 1).concat())?;
        for profile in fields(series, 2).into_iter().map(|sample| unzip(&fields(sample, 1).concat())) {
            for table in [3, 4, 5] {
                let mut entries = fields(&profile, table).into_iter().zip(1..);
                check(entries.all(|(entry, id)| number(entry, 1) == id), "sequential ids")?;
            }
            check(fields(&profile, 2).iter().all(|it| fields(it, 3).is_empty()), "labels in the series")?;
            stored.extend(pprof(&profile, &labels)?);
        }
    }
    let is_selector = |it: &Stored| it.value.split('/').all(is_name);
    check(stored.iter().all(is_selector), "a type that PromQL takes").map(|()| stored)
}

/// With the default limits of Pyroscope's `pkg/validation`.
pub fn pyroscope(body: &[u8]) -> Result<Vec<Stored>, String> {
    let (mut stored, mut bytes) = (Vec::new(), 0);
    for series in fields(body, 1) {
        let labels = labels(series)?;
        check(labels.get("service_name").is_some_and(|it| !it.is_empty()), "a service")?;
        for sample in fields(series, 2) {
            let profile = unzip(&fields(sample, 1).concat());
            bytes += profile.len();
            stored.extend(pprof(&profile, &labels)?);
        }
    }
    check(bytes <= 2 << 20, "a burst of 2 MiB")?;
    check(!stored.is_empty(), "at least one profile").map(|()| stored)
}

fn pprof(profile: &[u8], labels: &BTreeMap<String, String>) -> Result<Vec<Stored>, String> {
    let samples = fields(profile, 2);
    check(profile.len() <= 2 << 20 && samples.len() <= 16_000, "2 MiB and 16,000 samples")?;
    let strings = fields(profile, 6);
    let text = |message, field| String::from_utf8(strings[number(message, field) as usize].to_vec()).unwrap();
    let by_id =
        |field| fields(profile, field).into_iter().map(|it| (number(it, 1), it)).collect::<BTreeMap<_, _>>();
    let (locations, functions) = (by_id(4), by_id(5));
    let mut rows = Vec::new();
    for sample in samples {
        let own = fields(sample, 3).into_iter().map(|label| (text(label, 1), text(label, 2)));
        let own: Vec<_> = own.collect();
        let all = || labels.iter().chain(own.iter().map(|(key, value)| (key, value)));
        check(all().count() <= 30, "30 labels")?;
        check(all().all(|(key, value)| is_name(key) && value.len() <= 2048), "well-formed labels")?;
        let lines = numbers(sample, 1).into_iter().flat_map(|id| fields(locations[&id], 4));
        let frames = lines.map(|line| text(functions[&number(line, 1)], 2)).rev();
        let stack: Vec<_> = own.iter().map(|(key, value)| format!("{key}={value}")).chain(frames).collect();
        rows.push((stack, numbers(sample, 2)));
    }
    let each = fields(profile, 1).into_iter().enumerate().map(|(index, kind)| {
        check(!text(kind, 1).contains('-'), "no dash in a type")?;
        Ok(Stored {
            labels: labels.clone(),
            value: format!("{}/{}", text(kind, 1), text(kind, 2)),
            time: number(profile, 9),
            duration: number(profile, 10),
            stacks: Stacks(
                rows.iter().map(|(stack, values)| (stack.clone(), values[index] as i64)).collect(),
            ),
        })
    });
    each.collect()
}

/// With the rules of `profiles.proto` and of Parca's `ValidateOtelProfile`. Profiles are named, scaled and
/// limited as in Pyroscope's `pkg/ingester/otlp`.
pub fn otlp(plain: &[u8]) -> Result<Vec<Stored>, String> {
    check(plain.len() <= 2 << 20, "2 MiB")?;
    let request = ExportProfilesServiceRequest::decode(plain).map_err(|error| error.to_string())?;
    let all = request.dictionary.unwrap();
    let firsts = [
        all.mapping_table[0].encoded_len(),
        all.location_table[0].encoded_len(),
        all.function_table[0].encoded_len(),
        all.link_table[0].encoded_len(),
        all.attribute_table[0].encoded_len(),
        all.stack_table[0].encoded_len(),
        all.string_table[0].len(),
    ];
    check(firsts == [0; 7], "an empty first entry")?;
    let text = |index: i32| all.string_table[index as usize].clone();
    let value = |it: &Option<AnyValue>| match it.as_ref().and_then(|it| it.value.as_ref()) {
        Some(any_value::Value::StringValue(text)) => text.clone(),
        other => panic!("{other:?}"),
    };
    let mut stored = Vec::new();
    for resource in &request.resource_profiles {
        let labels = resource.resource.iter().flat_map(|it| &it.attributes);
        let labels: BTreeMap<_, _> = labels.map(|it| (it.key.clone(), value(&it.value))).collect();
        for profile in resource.scope_profiles.iter().flat_map(|scope| &scope.profiles) {
            check((1..=16_000).contains(&profile.samples.len()), "1 to 16,000 samples")?;
            // pprof repeats a stack for each sample that has it, with a byte or more for each frame.
            let depth = |it: &Sample| all.stack_table[it.stack_index as usize].location_indices.len();
            check(profile.samples.iter().map(depth).sum::<usize>() <= 2 << 20, "2 MiB as pprof")?;
            let kind = |it: ValueType| format!("{}/{}", text(it.type_strindex), text(it.unit_strindex));
            let period_type = profile.period_type.ok_or("period type is nil")?;
            let period = if profile.period == 0 { String::new() } else { kind(period_type) };
            let (name, value_type, scale) = match (&*kind(profile.sample_type.unwrap()), &*period) {
                ("samples/count", "cpu/nanoseconds") => {
                    ("process_cpu", "cpu/nanoseconds".into(), profile.period)
                }
                (own @ "off_cpu/nanoseconds", "") => ("off_cpu", own.to_owned(), 1),
                (own, period) => (period.split('/').next().unwrap(), own.to_owned(), 1),
            };
            check(is_name(name) && !value_type.contains('-'), "a name, and no dash in a type")?;
            let stacks = profile.samples.iter().map(|sample| {
                let own = sample.attribute_indices.iter().map(|it| &all.attribute_table[*it as usize]);
                let locations = all.stack_table[sample.stack_index as usize].location_indices.iter();
                let lines = locations.flat_map(|it| &all.location_table[*it as usize].lines);
                let frames =
                    lines.map(|it| text(all.function_table[it.function_index as usize].name_strindex));
                let own = own.map(|it| format!("{}={}", text(it.key_strindex), value(&it.value)));
                (own.chain(frames.rev()).collect(), sample.values.iter().sum::<i64>() * scale)
            });
            stored.push(Stored {
                labels: labels.clone().into_iter().chain([("__name__".into(), name.into())]).collect(),
                value: value_type,
                time: profile.time_unix_nano,
                duration: profile.duration_nano,
                stacks: Stacks(stacks.collect()),
            });
        }
    }
    Ok(stored)
}
