//! Reads a pprof profile. Its tables may follow its samples, so it is read twice: for the tables,
//! and then a sample at a time.

use std::cell::Cell;
use std::ops::Range;
use std::sync::Arc;

use prost::Message;
use rustc_hash::{FxHashMap, FxHashSet};

use super::named::{copied_bytes, with_symbols};
use super::{BATCH_BYTES, UNKNOWN_BINARY};
use crate::formats::pprof as wire;
use crate::pipeline::{
    Binary, BoxError, Event, Flow, FrameKind, LabelValue, Location, MAX_DEPTH, RawSample, Run, Source, Stack,
    Symbol, Time, ValueType, View, ViewId,
};
use crate::sources::ReplayError;

pub(super) const MAX_BYTES: u64 = 256 << 20;
const MAX_FIELD_BYTES: usize = 4 << 20;
const MAX_SAMPLE_TYPES: usize = 1024;
/// Bounds the fields of at most three bytes. They hold almost nothing, and a gzip bomb can have millions.
const MAX_TINY_FIELDS: usize = 1 << 18;

const SAMPLE: usize = 2;
const STRING: usize = 6;

/// The number of the [protobuf field](https://protobuf.dev/programming-guides/encoding/) at `start`, the
/// range of all its bytes, and the range of its content.
fn field(bytes: &[u8], start: usize) -> Result<(usize, Range<usize>, Range<usize>), String> {
    let mut rest = &bytes[start..];
    let mut varint =
        || prost::decode_length_delimiter(&mut rest).map_err(|_| "a number is cut off or malformed");
    let key = varint()?;
    let length = match key % 8 {
        0 => varint().map(|_| 0)?,
        1 => 8,
        2 => varint()?,
        5 => 4,
        _ => return Err("no protobuf field begins there".into()),
    };
    let content = bytes.len() - rest.len();
    match length {
        _ if length > rest.len() => Err("it ends within a field".into()),
        _ if length > MAX_FIELD_BYTES => Err("a field is over the limit of 4 MiB".into()),
        _ => Ok((key / 8, start..content + length, content..content + length)),
    }
}

#[derive(Default)]
pub(super) struct Pprof {
    name: String,
    bytes: Vec<u8>,
    position: usize,
    start: Vec<Event>,
    strings: Vec<Arc<str>>,
    locations: FxHashMap<u64, Arc<Location>>,
    columns: usize,
    /// Whether the first column is the count of samples, and so no value.
    is_counted: bool,
    duration: Time,
    copied: Cell<u64>,
}

impl Pprof {
    pub(super) fn new(name: String, bytes: Vec<u8>) -> Result<Self, ReplayError> {
        let (mut source, mut tables) = (Self { name, bytes, ..Self::default() }, wire::Profile::default());
        let (mut fields, mut tiny_fields, mut has_negative_count) = (0, 0, false);
        while source.position < source.bytes.len() {
            let read = source.read_table(&mut tables, &mut has_negative_count);
            let end = read.map_err(|cause| source.refuse(fields >= 3, cause))?;
            (fields, tiny_fields) = (fields + 1, tiny_fields + usize::from(end - source.position <= 3));
            if tiny_fields > MAX_TINY_FIELDS {
                return Err(source.refuse(true, "its empty fields are over the limit of 262,144".into()));
            }
            source.position = end;
        }
        if tables.sample_type.is_empty() || source.strings.first().is_none_or(|first| !first.is_empty()) {
            return Err(source.refuse(fields >= 3, "it lacks its sample types or its strings".into()));
        }
        source.link(&tables, has_negative_count).map_err(|cause| source.refuse(true, cause))?;
        source.position = 0;
        Ok(source)
    }

    fn refuse(&self, is_pprof: bool, cause: String) -> ReplayError {
        let (name, offset) = (self.name.clone(), self.position as u64);
        match is_pprof {
            true => ReplayError::Damaged { name, offset, cause: format!("as pprof, {cause}") },
            false => ReplayError::unknown(&name, UNKNOWN_BINARY),
        }
    }

    /// Takes in the field at the position, and returns where the next begins.
    fn read_table(
        &mut self,
        tables: &mut wire::Profile,
        has_negative_count: &mut bool,
    ) -> Result<usize, String> {
        let (number, whole, content) = field(&self.bytes, self.position)?;
        match number {
            SAMPLE => {
                let sample =
                    wire::SampleValues::decode(&self.bytes[content]).map_err(|error| error.to_string())?;
                *has_negative_count |= sample.value.first().is_some_and(|count| *count < 0);
            }
            STRING if content.is_empty() => self.strings.push(Arc::default()),
            STRING => self.strings.push(String::from_utf8_lossy(&self.bytes[content]).into()),
            _ => tables.merge(&self.bytes[whole.clone()]).map_err(|error| error.to_string())?,
        }
        // Checked at once, since an empty entry takes two bytes in the file and fifty in memory.
        let ids = [
            tables.mapping.last().map(|it| it.id),
            tables.location.last().map(|it| it.id),
            tables.function.last().map(|it| it.id),
        ];
        if ids.contains(&Some(0)) || tables.sample_type.len() > MAX_SAMPLE_TYPES {
            return Err("an entry has no id, or there are over 1,024 sample types".into());
        }
        Ok(whole.end)
    }

    fn string(&self, index: i64) -> Result<Arc<str>, String> {
        let found = usize::try_from(index).ok().and_then(|index| self.strings.get(index));
        found.cloned().ok_or_else(|| format!("string {index} is referred to but missing"))
    }

    /// A reference takes a byte or two, so a small file could ask for any amount of copies.
    fn allow_copy(&self, bytes: usize) -> Result<(), String> {
        self.copied.update(|copied| copied + bytes as u64);
        match self.copied.get() {
            ..=MAX_BYTES => Ok(()),
            _ => Err("its names and comments are over the limit of 256 MiB".into()),
        }
    }

    fn owned_string(&self, index: i64) -> Result<String, String> {
        let string = self.string(index)?;
        self.allow_copy(string.len()).map(|()| string.to_string())
    }

    fn value_type(&self, wire: &wire::ValueType) -> Result<ValueType, String> {
        Ok(ValueType { name: self.owned_string(wire.r#type)?, unit: self.owned_string(wire.unit)? })
    }

    fn link(&mut self, tables: &wire::Profile, has_negative_count: bool) -> Result<(), String> {
        let functions: FxHashMap<_, _> = tables.function.iter().map(|it| (it.id, it)).collect();
        let with_start: FxHashSet<_> =
            tables.function.iter().filter(|it| it.start_line > 0).map(|it| it.name).collect();
        let mut mappings = FxHashMap::default();
        for mapping in &tables.mapping {
            let binary =
                Binary { path: self.string(mapping.filename)?, build_id: self.string(mapping.build_id)? };
            mappings.insert(mapping.id, (mapping, Some(Arc::new(binary)).filter(|it| !it.path.is_empty())));
        }
        for entry in &tables.location {
            let mut location = Location { offset: entry.address, ..Location::new(FrameKind::Native) };
            if let Some((mapping, Some(binary))) = mappings.get(&entry.mapping_id) {
                location.binary = Some(binary.clone());
                location.offset =
                    entry.address.saturating_sub(mapping.memory_start).wrapping_add(mapping.file_offset);
            }
            let mut symbols = Vec::new();
            for line in entry.line.iter().filter(|line| line.function_id != 0) {
                let function =
                    functions.get(&line.function_id).ok_or("a function is referred to but missing")?;
                let names = [self.string(function.name)?, self.string(function.system_name)?];
                let file = Some(self.string(function.filename)?).filter(|file| !file.is_empty());
                let [line, start_line] =
                    [line.line, function.start_line].map(|it| it.try_into().unwrap_or(0));
                // The lines that a function has in another file are an entry of its name with no start.
                let starts_there = start_line != 0 || !with_start.contains(&function.name);
                let start_file = file.clone().filter(|_| starts_there);
                symbols.extend(names.into_iter().find(|name| !name.is_empty()).map(|function| Symbol {
                    function,
                    file,
                    line,
                    start_file,
                    start_line,
                }));
            }
            self.allow_copy(copied_bytes(&symbols))?;
            self.locations.insert(entry.id, Arc::new(with_symbols(location, symbols)));
        }

        let mut values =
            tables.sample_type.iter().map(|it| self.value_type(it)).collect::<Result<Vec<_>, _>>()?;
        let wanted = self.string(tables.default_sample_type)?;
        let default =
            values.iter().position(|it| !wanted.is_empty() && it.name == *wanted).unwrap_or(values.len() - 1);
        (self.columns, self.is_counted) =
            (values.len(), values[0] == ValueType::samples() && default > 0 && !has_negative_count);
        let name = if values[default] == View::on_cpu(0).values[0] { View::ON_CPU } else { View::CONVERTED };
        let mut view = View::new(name, values[default].clone());
        view.period_type = tables.period_type.map_or(Ok(view.period_type), |it| self.value_type(&it))?;
        view.values = values.split_off(self.is_counted.into());
        (view.default_value, view.counted) = (default - usize::from(self.is_counted), self.is_counted);

        let positive = |number: i64| number.try_into().unwrap_or(0);
        (view.period, self.duration) = (positive(tables.period), Time(positive(tables.duration_nanos)));
        let tags = tables.comment.iter().map(|index| self.owned_string(*index));
        let run = Run {
            wall_time: positive(tables.time_nanos),
            tags: tags.collect::<Result<_, _>>()?,
            ..Run::new(Run::PPROF, Time(0))
        };
        self.start = vec![Event::Start(Box::new(run)), Event::View(Box::new(view))];
        Ok(())
    }

    /// `sample` is only room to decode in, which saves allocations.
    fn sample(&self, bytes: &[u8], sample: &mut wire::Sample) -> Result<RawSample, String> {
        sample.clear();
        sample.merge(bytes).map_err(|error| error.to_string())?;
        let (values, columns) = (sample.value.len(), self.columns);
        if values != columns {
            return Err(format!("a sample has {values} values for {columns} sample types"));
        }
        let mut frames = Vec::with_capacity(sample.location_id.len().min(MAX_DEPTH + 1));
        for id in sample.location_id.iter().take(MAX_DEPTH + 1) {
            frames.push(self.locations.get(id).ok_or("a location is referred to but missing")?.clone());
        }
        let (count, values) = sample.value.split_at(self.is_counted.into());
        let mut raw = RawSample::new(ViewId(0), Time(0), values, Stack::Named(frames));
        raw.count = count.first().map_or(1, |count| *count as u64);
        for label in &sample.label {
            let value = match label.str {
                0 => LabelValue::Number(label.num),
                text => LabelValue::Text(self.string(text)?),
            };
            raw.labels.entry(self.string(label.key)?).or_insert(value);
        }
        Ok(raw)
    }
}

impl Source for Pprof {
    fn read(&mut self, events: &mut Vec<Event>) -> Result<Flow, BoxError> {
        events.append(&mut self.start);
        let (mut given, mut decoded) = (0, wire::Sample::default());
        while self.position < self.bytes.len() {
            let (number, whole, content) =
                field(&self.bytes, self.position).map_err(|it| self.refuse(true, it))?;
            if number == SAMPLE {
                let sample = Event::Sample(
                    self.sample(&self.bytes[content], &mut decoded).map_err(|it| self.refuse(true, it))?,
                );
                given += sample.footprint();
                events.push(sample);
            }
            self.position = whole.end;
            if given >= BATCH_BYTES {
                return Ok(Flow::More);
            }
        }
        events.push(Event::End(self.duration));
        Ok(Flow::Done)
    }
}
