//! The memory of the outputs that list samples, for a run and for one that is four times as long.

use stackreel::pipeline::{Event, RawSample, Run, RuntimeAddress, Sink, Stack, Task, Time, View, ViewId};
use stackreel::sinks::{FileSink, Format};

use crate::bench::Bench;

const PERIOD: u64 = 1_000_000;

/// Writes a capture in which 16 threads take turns, each with one of 20 stacks.
fn write_capture(bench: &Bench, samples: u64) {
    let sample = |number: u64| {
        let stack = Stack::Calls((0..=number / 16 % 20).map(|it| RuntimeAddress(0x1000 + it)).collect());
        let mut sample = RawSample::new(ViewId(0), Time(number * PERIOD), &[PERIOD as i64], stack);
        sample.task = Some(Task { pid: 1, tid: 1 + number as u32 % 16 });
        Event::Sample(sample)
    };
    let start =
        [Event::Start(Box::new(Run::new("bench", Time(0)))), Event::View(Box::new(View::on_cpu(PERIOD)))];
    let events =
        start.into_iter().chain((0..samples).map(sample)).chain([Event::End(Time(samples * PERIOD))]);
    let mut capture = FileSink::new(bench.folder().join("long.reel"), Format::RawCapture).unwrap();
    events.for_each(|event| capture.event(&event).unwrap());
}

pub fn memory(bench: &Bench) -> String {
    const FORMATS: [&str; 4] = ["data", "jsonl", "speedscope", "firefox"];
    let [short, long] = [1_000_000, 4_000_000].map(|samples| {
        write_capture(bench, samples);
        FORMATS.map(|format| bench.peak_memory(&format!("replay long.reel -o /dev/null --format {format}")))
    });
    let figures = [0, 1, 2, 3].map(|it| format!("{} {} and {} MiB", FORMATS[it], short[it], long[it]));
    format!("for 1 and 4 million samples: {}", figures.join(", "))
}
