//! speedscope's own format: <https://github.com/jlfwong/speedscope/blob/main/src/lib/file-format-spec.ts>.

use std::cmp::Reverse;
use std::io::{self, BufWriter, Write};

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashSet};
use serde::{Serialize, Serializer};
use serde_derive::Serialize;
use serde_json::json;

use super::common::names::printable;
use super::common::timeline::Timeline;
use super::common::tracks::{TrackKey, TrackSample, Tracks};
use crate::pipeline::{Location, Profile, Selection, StackId};

timeline_sink! {
    /// Writes one view for speedscope, with a profile for each thread and the values as weights.
    /// speedscope refuses negative values, so those are left out.
    Speedscope, write, is_by_address: false
}

#[derive(PartialEq, Eq, Hash, Serialize)]
struct Frame {
    name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    file: Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Sampled<'a> {
    r#type: &'static str,
    name: String,
    unit: &'static str,
    start_value: u8,
    end_value: serde_json::Value,
    samples: Vec<Stack<'a>>,
    weights: Vec<serde_json::Value>,
}

/// Stacks are most of the file, so each is spelled out only while it is written.
struct Stack<'a>(StackId, &'a dyn Fn(StackId) -> Vec<usize>);

impl Serialize for Stack<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.1(self.0).serialize(serializer)
    }
}

#[derive(Serialize)]
struct File<'a> {
    #[serde(rename = "$schema")]
    schema: &'static str,
    exporter: &'static str,
    name: &'a str,
    shared: serde_json::Value,
    profiles: Vec<Sampled<'a>>,
}

pub(super) fn write(
    timeline: &Timeline,
    profile: &Profile,
    selection: &Selection,
    output: &mut dyn Write,
) -> io::Result<()> {
    let column = selection.column(profile)?;
    let tracks = Tracks::new(timeline, profile, &column)?;
    let mut frames = IndexSet::<Frame, FxBuildHasher>::default();
    let mut number = |name: &str, file: Option<&str>| {
        frames
            .insert_full(Frame { name: printable(name).into(), file: file.map(|it| printable(it).into()) })
            .0
    };
    // The locations include hidden and filtered frames, so only those of the stacks in use are written.
    let stacks: FxHashSet<_> = tracks.samples().map(|sample| sample.stack).collect();
    let shown: FxHashSet<_> = stacks.into_iter().flat_map(|stack| tracks.stacks.frames(stack)).collect();
    let by_location = tracks.locations.iter().zip(0..).map(|(location, index)| {
        let file = |index: usize| location.symbols.get(index).and_then(|symbol| symbol.file.as_deref());
        let names = location.function_names().take_while(|_| shown.contains(&index));
        names.enumerate().map(|(index, name)| number(&name, file(index))).collect::<Vec<_>>()
    });
    let by_location: Vec<_> = by_location.collect();
    let stackless = tracks
        .samples()
        .any(|sample| sample.stack == StackId::EMPTY)
        .then(|| number(Location::NO_STACK, None));
    let spell = |stack: StackId| {
        let frames = tracks.stacks.frames(stack).flat_map(|it| &by_location[it as usize]).copied();
        let mut frames: Vec<_> = frames.chain(stackless.filter(|_| stack == StackId::EMPTY)).collect();
        frames.reverse();
        frames
    };

    let view = column.table.view.name.as_str();
    let kind = column.value_type();
    let known = ["nanoseconds", "microseconds", "milliseconds", "seconds", "bytes"];
    let unit = known.into_iter().find(|unit| *unit == kind.unit).unwrap_or("none");
    let sampled = |(task, name): &TrackKey, track: &[TrackSample]| {
        let track: Vec<_> = track.iter().filter(|sample| sample.value > 0).collect();
        let runs = track.chunk_by(|a, b| a.stack == b.stack);
        let weigh = |run: &[&TrackSample]| run.iter().map(|sample| i128::from(sample.value)).sum::<i128>();
        let (samples, weights): (_, Vec<_>) =
            runs.map(|run| (Stack(run[0].stack, &spell), weigh(run))).unzip();
        let ids = task.map(|task| format!(" (pid {}, tid {})", task.pid, task.tid));
        let name = format!("{}{}", printable(name.as_deref().unwrap_or(view)), ids.unwrap_or_default());
        let total = weights.iter().sum();
        let sampled = Sampled {
            r#type: "sampled",
            name,
            unit,
            start_value: 0,
            end_value: kind.json(total),
            samples,
            weights: weights.into_iter().map(|weight| kind.json(weight)).collect(),
        };
        (total, sampled)
    };
    let mut profiles: Vec<_> = tracks.threads.iter().map(|(thread, track)| sampled(thread, track)).collect();
    // speedscope opens the first thread's profile, so the costliest goes first. It fails if there is none.
    profiles.sort_by_key(|(total, _)| Reverse(*total));
    if profiles.is_empty() {
        profiles.push(sampled(&(None, None), &[]));
    }

    let omission =
        if tracks.samples().any(|it| it.value < 0) { "; negative values are left out" } else { "" };
    let name = tracks.title(profile, &column) + omission;
    let file = File {
        schema: "https://www.speedscope.app/file-format-schema.json",
        exporter: "stackreel",
        name: &printable(&name),
        shared: json!({ "frames": frames.iter().collect::<Vec<_>>() }),
        profiles: profiles.into_iter().map(|(_, sampled)| sampled).collect(),
    };
    let mut output = BufWriter::with_capacity(64 << 10, output);
    serde_json::to_writer(&mut output, &file)?;
    output.write_all(b"\n")?;
    output.flush()
}
