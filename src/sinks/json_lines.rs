//! One sample a line, as JSON: what `perf script` gives, for scripts.

use std::io::{self, BufWriter, Write};

use serde_json::{Map, Value, json};

use super::common::timeline::{Entry, Sample, Timeline};
use crate::pipeline::{LabelValue, Location, Profile, RuntimeAddress, Selection};

timeline_sink! {
    /// Writes each sample of every view, with its time, thread and frames, as a line of JSON.
    JsonLines, write
}

pub(super) fn write(
    timeline: &Timeline,
    profile: &Profile,
    selection: &Selection,
    output: &mut dyn Write,
) -> io::Result<()> {
    let table =
        selection.view.as_ref().map(|_| selection.column(profile)).transpose()?.map(|column| column.table);
    let named = timeline.frames.iter().zip(timeline.named_locations(profile.locations()));
    let frames: Vec<_> = named.map(|((address, _), location)| frame(*address, location)).collect();

    let mut output = BufWriter::with_capacity(64 << 10, output);
    for entry in timeline.entries(profile, table) {
        let Entry::Sample(Sample { time, shared, stack, values, .. }) = entry else { continue };
        let view = timeline.view(shared);
        let values = view.values.iter().zip(values.iter());
        let values: Map<_, _> =
            values.map(|(kind, it)| (kind.name.clone(), kind.json((*it).into()))).collect();
        let labels = shared.labels.iter().map(|(key, value)| match value {
            LabelValue::Text(text) => (key.to_string(), json!(**text)),
            LabelValue::Number(number) => (key.to_string(), json!(number)),
        });
        let (pid, tid) = shared.task.map(|task| (task.pid, task.tid)).unzip();
        let head = json!({
            "view": view.name, "time": time.0, "pid": pid, "tid": tid, "thread": shared.thread_name, "cpu": shared.cpu,
            "count": shared.count, "values": values, "labels": labels.collect::<Map<_, _>>(),
        });
        // The frames are most of the text, and each was rendered once.
        write!(output, "{},\"frames\":[", head.to_string().strip_suffix('}').unwrap_or_default())?;
        for (depth, number) in timeline.stacks.frames(stack).enumerate() {
            write!(output, "{}{}", if depth > 0 { "," } else { "" }, frames[number as usize])?;
        }
        output.write_all(b"]}\n")?;
    }
    output.flush()
}

/// An object for each function at the location. Addresses are text, since JSON's numbers hold 53 bits.
fn frame(address: RuntimeAddress, location: &Location) -> String {
    let objects = location.names().enumerate().map(|(index, name)| {
        let symbol = location.symbols.get(index);
        let fields = [
            ("name", Some(json!(name))),
            ("address", (address.0 != 0).then(|| json!(format!("{:#x}", address.0)))),
            ("binary", location.binary.as_ref().map(|binary| json!(*binary.path))),
            ("offset", location.binary.as_ref().map(|_| json!(format!("{:#x}", location.offset)))),
            ("file", symbol.and_then(|symbol| symbol.file.as_deref()).map(|file| json!(file))),
            ("line", symbol.filter(|symbol| symbol.line != 0).map(|symbol| json!(symbol.line))),
            ("inlined", (index + 1 < location.symbols.len()).then_some(Value::Bool(true))),
        ];
        Value::Object(fields.into_iter().filter_map(|(key, value)| Some((key.into(), value?))).collect())
            .to_string()
    });
    objects.collect::<Vec<_>>().join(",")
}
