//! pprof's gzipped protobuf: <https://github.com/google/pprof/blob/main/proto/profile.proto>.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::io::{self, BufWriter, Write};

use flate2::{Compression, write::GzEncoder};
use indexmap::IndexSet;
use prost::Message;
use rustc_hash::{FxBuildHasher, FxHashMap};
use smart_default::SmartDefault;

use crate::formats::pprof as wire;
use crate::pipeline::{
    Binary, Column, Extent, FunctionLine, LabelValue, Location, Origin, Profile, Sink, Table, ValueType, View,
};

sink_struct! {
    /// Writes one view as a pprof profile, with all its values. The selected one is the default.
    Pprof
}

impl<W: Write + Send> Sink for Pprof<W> {
    fn profile(&mut self, profile: &Profile) -> io::Result<()> {
        let column = self.selection.column(profile)?;
        let mut output = BufWriter::new(GzEncoder::new(&mut self.output, Compression::new(3)));
        write(profile, &column, profile.wall_time().unwrap_or(0), &mut output)?;
        output.into_inner()?.finish()?.flush()
    }
}

/// Writes one table of `profile` uncompressed, with `time` as its start. Protobuf messages merge when they
/// are concatenated, so samples are written one at a time.
pub(super) fn write(
    profile: &Profile,
    column: &Column<'_>,
    time: u64,
    output: &mut impl Write,
) -> io::Result<()> {
    let (view, mut tables) = (&column.table.view, Tables::new(profile, column.table));
    let mut location_ids = vec![0; profile.locations().len()];
    for row in &column.table.rows {
        let location_id = profile.stacks().frames(row.stack).map(|index| {
            let id = &mut location_ids[index as usize];
            if *id == 0 {
                *id = tables.location(&profile.locations()[index as usize]);
            }
            *id
        });
        let count = has_counts(view).then(|| i64::try_from(row.count).unwrap_or(i64::MAX));
        let sample = wire::Sample {
            location_id: location_id.collect(),
            value: count.into_iter().chain(row.values.iter().copied()).collect(),
            label: tables.labels(&row.origin),
        };
        output.write_all(&wire::Profile { sample: vec![sample], ..Default::default() }.encode_to_vec())?;
    }
    output.write_all(&tables.finish(profile, column, time).encode_to_vec())
}

/// Whether the sample count is written as a value too. A heap profile has only the four that pprof expects.
fn has_counts(view: &View) -> bool {
    view.counted && !view.is_of_heap()
}

/// The binaries that have a frame in `table`.
fn binaries<'a>(profile: &'a Profile, table: &Table) -> BTreeSet<&'a Binary> {
    let mut is_seen = vec![false; profile.locations().len()];
    let frames = table.rows.iter().flat_map(|row| profile.stacks().frames(row.stack));
    let new = frames.filter(|index| !std::mem::replace(&mut is_seen[*index as usize], true));
    new.filter_map(|index| profile.locations()[index as usize].binary.as_deref()).collect()
}

/// All of a pprof profile but its samples.
#[derive(SmartDefault)]
struct Tables<'a> {
    #[default([Cow::Borrowed("")].into_iter().collect())]
    strings: IndexSet<Cow<'a, str>, FxBuildHasher>,
    /// The name, the file and the first line of each function.
    functions: IndexSet<(i64, i64, i64), FxBuildHasher>,
    mappings: Vec<wire::Mapping>,
    mapping_of: FxHashMap<&'a Binary, usize>,
    locations: Vec<wire::Location>,
}

impl<'a> Tables<'a> {
    fn new(profile: &'a Profile, table: &Table) -> Self {
        let mut tables = Self::default();
        // pprof takes the first mapping for the main program.
        let mut binaries = Vec::from_iter(binaries(profile, table));
        binaries.sort_by_key(|binary| {
            let name = binary.file_name();
            (!profile.subjects().any(|it| it == name), name.contains(".so") || name.starts_with('['))
        });
        for binary in binaries {
            let Extent { bias, start, end } = profile.extent(binary);
            let mapping = wire::Mapping {
                id: tables.mappings.len() as u64 + 1,
                memory_start: bias.wrapping_add(start),
                memory_limit: bias.wrapping_add(end),
                file_offset: start,
                filename: tables.string(&*binary.path),
                build_id: tables.string(&*binary.build_id),
                // Without this flag pprof would symbolize again, from whatever file has that path now.
                has_functions: true,
                ..wire::Mapping::default()
            };
            tables.mapping_of.insert(binary, tables.mappings.len());
            tables.mappings.push(mapping);
        }
        tables
    }

    fn string(&mut self, text: impl Into<Cow<'a, str>>) -> i64 {
        self.strings.insert_full(text.into()).0 as i64
    }

    fn location(&mut self, location: &'a Location) -> u64 {
        let mut record = wire::Location {
            id: self.locations.len() as u64 + 1,
            address: location.offset,
            ..Default::default()
        };
        for FunctionLine { name, file, start_line, line } in location.functions() {
            let function = (self.string(name), self.string(file), start_line.into());
            record.line.push(wire::Line {
                function_id: self.functions.insert_full(function).0 as u64 + 1,
                line: line.into(),
            });
        }
        if let Some(index) = location.binary.as_deref().and_then(|binary| self.mapping_of.get(binary)) {
            let mapping = &mut self.mappings[*index];
            record.mapping_id = mapping.id;
            record.address =
                mapping.memory_start.wrapping_add(location.offset.wrapping_sub(mapping.file_offset));
            mapping.has_filenames |= location.symbols.iter().any(|symbol| symbol.file.is_some());
            mapping.has_line_numbers |= location.symbols.iter().any(|symbol| symbol.line != 0);
            mapping.has_inline_frames |= location.symbols.len() > 1;
        }
        self.locations.push(record);
        self.locations.len() as u64
    }

    fn labels(&mut self, origin: &'a Origin) -> Vec<wire::Label> {
        let mut labels = Vec::new();
        let mut add = |key: &'a str, text: &'a str, num: i64| {
            labels.push(wire::Label { key: self.string(key), str: self.string(text), num });
        };
        if let Some(thread) = &origin.thread {
            let ids = thread.task.map(|task| [("pid", "", task.pid.into()), ("tid", "", task.tid.into())]);
            for (key, text, number) in ids.into_iter().flatten().chain([("comm", &*thread.name, 0)]) {
                if !origin.labels.contains_key(key) {
                    add(key, text, number);
                }
            }
        }
        for (key, value) in &origin.labels {
            match value {
                LabelValue::Text(text) => add(key, text, 0),
                LabelValue::Number(number) => add(key, "", *number),
            }
        }
        labels
    }

    fn value_type(&mut self, value: &ValueType) -> wire::ValueType {
        wire::ValueType { r#type: self.string(value.name.clone()), unit: self.string(value.unit.clone()) }
    }

    fn finish(mut self, profile: &'a Profile, column: &Column<'_>, time: u64) -> wire::Profile {
        let view = &column.table.view;
        let counts = has_counts(view).then(ValueType::samples);
        let quality = profile.quality_of([column.table]);
        let losses =
            (quality.lost > 0).then(|| format!("stackreel: {} samples were lost", quality.lost).into());
        let clamp = |number: u128| i64::try_from(number).unwrap_or(i64::MAX);
        wire::Profile {
            sample_type: counts.iter().chain(&view.values).map(|value| self.value_type(value)).collect(),
            sample: Vec::new(),
            time_nanos: clamp(time.into()),
            duration_nanos: clamp(profile.duration().as_nanos()),
            period_type: Some(self.value_type(&view.period_type)),
            period: clamp(view.period.into()),
            comment: profile.tags().map(Cow::Borrowed).chain(losses).map(|text| self.string(text)).collect(),
            default_sample_type: self.string(column.value_type().name),
            function: (self.functions.iter().zip(1..))
                .map(|(&(name, filename, start_line), id)| {
                    // If the name and the system name are equal, pprof takes brackets for C++ arguments, and
                    // cuts them out.
                    let is_bracketed = self.strings[name as usize].starts_with(['<', '(']);
                    let system_name = if is_bracketed { 0 } else { name };
                    wire::Function { id, name, system_name, filename, start_line }
                })
                .collect(),
            string_table: self.strings.into_iter().map(|text| text.into_owned().into_bytes()).collect(),
            mapping: self.mappings,
            location: self.locations,
        }
    }
}
