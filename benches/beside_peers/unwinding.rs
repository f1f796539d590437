//! Unwinding and aggregating on one core, without a source or a sink. It needs no privileges.

use std::io;
use std::time::Instant;

use stackreel::pipeline::{Event, Flow, Pipeline, RawSample, Sink, Source, Sums, UnwoundSample};
use stackreel::sources::Replay;
use stackreel::symbolize::NameTable;
use stackreel::unwind::NativeUnwinder;

use crate::bench::Bench;

const FRAMES: usize = 30;
const SAMPLES: usize = 200_000;

/// Collects the samples that have [`FRAMES`] frames.
#[derive(Default)]
struct Deep(Vec<RawSample>);

impl Sink for Deep {
    fn sample(&mut self, sample: &UnwoundSample<'_>) -> io::Result<()> {
        self.0.extend((sample.frames.len() == FRAMES).then(|| sample.raw.clone()));
        Ok(())
    }
}

pub fn throughput(_: &Bench) -> String {
    let mut source =
        Replay::new().file(concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/shapes.reel")).unwrap();
    let mut events = Vec::new();
    while source.read(&mut events).unwrap() == Flow::More {}
    events.pop_if(|event| matches!(event, Event::End(_)));

    let mut pipeline = Pipeline::new(
        Box::new(NativeUnwinder::default()),
        Box::new(NameTable::default()),
        Box::new(Sums::default()),
    );
    let mut deep = Deep::default();
    events.into_iter().for_each(|event| pipeline.handle(event, &mut deep).unwrap());
    let mut once = |_| {
        let samples: Vec<_> = deep.0.iter().cycle().take(SAMPLES).cloned().map(Event::Sample).collect();
        assert_eq!(samples.len(), SAMPLES);
        let began = Instant::now();
        samples.into_iter().for_each(|sample| pipeline.handle(sample, &mut ()).unwrap());
        SAMPLES as f64 / began.elapsed().as_secs_f64()
    };
    let rate = (0..10).map(&mut once).fold(0.0, f64::max);
    assert_eq!(pipeline.profile().quality().truncated, 0);
    format!("{rate:.0} samples a second, of {FRAMES} frames")
}
