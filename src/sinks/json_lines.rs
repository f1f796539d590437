//! One sample a line, as JSON: what `perf script` gives, for scripts.

use std::io::{self, BufWriter, Write};

use serde_json::{Map, Value, json};

use super::common::timeline::{Entry, Listing, Sample, Timeline};
use crate::pipeline::{LabelValue, Location, Profile, Selection, Time};

timeline_sink! {
    /// Writes each sample of every view, with its time, thread and frames, as a line of JSON.
    JsonLines, write, is_by_address: false
}

pub(super) fn write(
    timeline: &Timeline,
    profile: &Profile,
    selection: &Selection,
    output: &mut dyn Write,
) -> io::Result<()> {
    let table =
        selection.view.as_ref().map(|_| selection.column(profile)).transpose()?.map(|column| column.table);
    let listing = Listing::new(timeline, profile);
    // The frames are most of the text, so each is rendered once.
    let functions: Vec<_> = listing.locations.iter().map(|location| functions(location)).collect();

    let mut output = BufWriter::with_capacity(64 << 10, output);
    listing.for_each(table, |_, time, entry| {
        let Entry::Sample(sample) = entry else { return Ok(()) };
        write!(
            output,
            "{},\"frames\":[",
            head(time, &sample).to_string().strip_suffix('}').unwrap_or_default()
        )?;
        let mut opening = "{";
        for (address, location) in sample.frames {
            for fields in &functions[*location as usize] {
                output.write_all(std::mem::replace(&mut opening, ",{").as_bytes())?;
                // Addresses are text, since JSON's numbers hold 53 bits.
                if address.0 != 0 {
                    write!(output, "\"address\":\"{:#x}\",", address.0)?;
                }
                output.write_all(fields.as_bytes())?;
            }
        }
        output.write_all(b"]}\n")
    })?;
    output.flush()
}

/// All of a line but its frames.
fn head(time: Time, sample: &Sample<'_>) -> Value {
    let values = sample.view.values.iter().zip(sample.values);
    let values: Map<_, _> = values.map(|(kind, it)| (kind.name.clone(), kind.json((*it).into()))).collect();
    let labels = sample.labels.iter().map(|(key, value)| match value {
        LabelValue::Text(text) => (key.to_string(), json!(**text)),
        LabelValue::Number(number) => (key.to_string(), json!(number)),
    });
    let (pid, tid) = sample.task.map(|task| (task.pid, task.tid)).unzip();
    json!({
        "view": sample.view.name, "time": time.0, "pid": pid, "tid": tid, "thread": sample.thread_name,
        "cpu": sample.cpu, "count": sample.count, "values": values, "labels": labels.collect::<Map<_, _>>(),
    })
}

/// An object for each function at the location, without its opening brace and its address.
fn functions(location: &Location) -> Vec<String> {
    let objects = location.names().enumerate().map(|(index, name)| {
        let symbol = location.symbols.get(index);
        let fields = [
            ("name", Some(json!(name))),
            ("binary", location.binary.as_ref().map(|binary| json!(*binary.path))),
            ("offset", location.binary.as_ref().map(|_| json!(format!("{:#x}", location.offset)))),
            ("file", symbol.and_then(|symbol| symbol.file.as_deref()).map(|file| json!(file))),
            ("line", symbol.filter(|symbol| symbol.line != 0).map(|symbol| json!(symbol.line))),
            ("inlined", (index + 1 < location.symbols.len()).then_some(Value::Bool(true))),
        ];
        let fields = fields.into_iter().filter_map(|(key, value)| Some((key.into(), value?)));
        Value::Object(fields.collect()).to_string().split_off(1)
    });
    objects.collect()
}
