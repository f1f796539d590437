//! The formats that list samples, with more samples than they keep in memory.

use serde_json::Value;
use stackreel::pipeline::{LabelValue, Pipeline, Sink, Sums};
use stackreel::sinks::FileSink;
use stackreel::symbolize::NameTable;
use stackreel::unwind::NativeUnwinder;

use super::*;

/// Each has a label of a kilobyte, so that they fill several blocks of the temporary file.
const SAMPLES: i64 = 2000;

fn long_run() -> Vec<Event> {
    let mut random = fastrand::Rng::with_seed(1);
    let samples = (1..=SAMPLES).map(|value| {
        let Event::Sample(mut sample) = named_sample(&["main", "work"], value) else { unreachable!() };
        let noise = format!("{:032x}", random.u128(..)).repeat(32);
        sample.labels.insert("request".into(), LabelValue::Text(noise.into()));
        Event::Sample(sample)
    });
    recording("app", samples)
}

#[test]
fn samples_come_back_from_the_disk_in_order_and_a_numbered_copy_has_those_so_far() {
    let scratch = Scratch::new();
    let mut sink = FileSink::new(scratch.path("out.jsonl"), Format::JsonLines).unwrap();
    let mut pipeline = Pipeline::new(
        Box::new(NativeUnwinder::default()),
        Box::new(NameTable::default()),
        Box::new(Sums::default()),
    );
    let mut copy = None;
    for event in long_run() {
        if matches!(&event, Event::Sample(sample) if sample.values[0] == 1201) {
            copy = sink.numbered_copy(1, &[]).unwrap().map(|copy| (copy, pipeline.profile()));
        }
        pipeline.handle(event, &mut sink).unwrap();
    }
    assert!(scratch.files().is_empty(), "the temporary file has no name");
    sink.profile(&pipeline.profile()).unwrap();
    copy.map(|(mut copy, profile)| copy.profile(&profile)).unwrap().unwrap();

    for (name, count) in [("out.jsonl", SAMPLES), ("out-1.jsonl", 1200)] {
        let bytes = scratch.read(name);
        let lines = serde_json::Deserializer::from_slice(&bytes).into_iter::<Value>().map(Result::unwrap);
        let whole =
            lines.filter(|it| it["frames"][1]["name"] == "main" && it["labels"]["request"].is_string());
        assert!(whole.map(|it| it["values"]["cpu"].as_i64().unwrap()).eq(1..=count), "{name}");
    }
}

#[test]
#[cfg(feature = "cli")]
fn a_disk_that_has_no_room_for_the_samples_fails_only_their_output() {
    let scratch = Scratch::new();
    scratch.write("in.reel", capture_of(&long_run()));
    scratch.write("out.jsonl", "earlier");
    let ran = scratch.shell("ulimit -f 4; TMPDIR=/missing $0 replay in.reel -o out.jsonl -o out.folded");
    let ran = ran.ends(1, "cannot write out.jsonl: cannot keep the samples in a temporary file in");
    assert!(ran.stderr.contains("File too large"), "{ran:?}");
    assert_eq!((scratch.read("out.jsonl"), scratch.files().len()), (b"earlier".into(), 3));
    assert_eq!(scratch.stacks("out.folded").total(), SAMPLES * (SAMPLES + 1) / 2);
}
