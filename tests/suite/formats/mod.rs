//! The formats of other tools, in and out: perf.data, pprof, folded stacks and JSON lines.

mod builder;
mod filters;
mod folded_input;
mod json_lines;
mod long_runs;
mod merging;
mod packed;
mod perf_damage;
mod perf_fixtures;
mod perf_kernel;
mod perf_output;
mod perf_records;
mod perf_stacks;
mod pprof_input;
mod properties;
#[cfg(feature = "cli")]
mod real_perf;

use std::io::Write;

use stackreel::pipeline::{Event, Filter, RawSample, Selection, Source};
use stackreel::sinks::Format;
use stackreel::{Profile, Profiler};

use crate::support::*;

fn read(bytes: &[u8]) -> Profile {
    profile_of(from_bytes(bytes).unwrap())
}

fn folded(bytes: &[u8]) -> String {
    text(&read(bytes), Format::Folded)
}

fn samples(bytes: &[u8]) -> Vec<RawSample> {
    let sample = |event| if let Event::Sample(sample) = event { Some(sample) } else { None };
    events_of(from_bytes(bytes).unwrap()).into_iter().filter_map(sample).collect()
}

fn times(bytes: &[u8]) -> Vec<u64> {
    samples(bytes).iter().map(|sample| sample.time.0).collect()
}

fn warnings(profile: &Profile) -> String {
    profile.warnings().collect::<Vec<_>>().join("\n")
}

/// Each view's name, with the sum of its first value.
fn totals(profile: &Profile) -> Vec<(&str, i64)> {
    let tables = profile.tables().iter();
    tables.map(|it| (&*it.view.name, it.rows.iter().map(|row| row.values[0]).sum())).collect()
}

/// Why `bytes` cannot be replayed, whether that shows at once or on the way.
fn refusal(bytes: &[u8]) -> String {
    match from_bytes(bytes) {
        Ok(source) => Profiler::builder(source).run().unwrap_err().to_string(),
        Err(error) => error.to_string(),
    }
}

/// What a sink writes that has seen the whole run.
fn convert(source: impl Source + 'static, format: Format, filter: Filter) -> Result<Vec<u8>, String> {
    let output = Buffer::default();
    let run =
        Profiler::builder(source).filter(filter).sink(format.sink(output.clone(), Selection::default()));
    run.run().map(|_| output.bytes()).map_err(|error| error.to_string())
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packer.write_all(bytes).unwrap();
    packer.finish().unwrap()
}

#[track_caller]
fn assert_says(message: &str, part: &str) {
    assert!(message.contains(part), "no {part:?} in {message:?}");
}
