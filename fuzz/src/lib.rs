//! What the fuzz targets share.

use std::io::{self, Cursor};

use stackreel::pipeline::{
    Event, Flow, Pipeline, PipelineError, Selection, Sink, Source, Sums, UnwoundSample,
};
use stackreel::sinks::Format;
use stackreel::sources::Replay;
use stackreel::symbolize::NameTable;
use stackreel::unwind::NativeUnwinder;

/// A small input can stand for a great many events. That is work, not a fault.
const MAX_EVENTS: usize = 5000;

/// Reads `bytes` as a recording, and takes it through the pipeline to every format.
pub fn replay(bytes: Vec<u8>) {
    let Ok(mut source) = Replay::new().reader("input", Cursor::new(bytes)) else { return };
    let mut events = Vec::new();
    while events.len() < MAX_EVENTS && matches!(source.read(&mut events), Ok(Flow::More)) {}
    events.truncate(MAX_EVENTS);
    run(events);
}

/// No need is met, so no file of this machine is read.
fn run(events: Vec<Event>) {
    let mut pipeline = Pipeline::new(
        Box::new(NativeUnwinder::default()),
        Box::new(NameTable::default()),
        Box::new(Sums::default()),
    );
    let mut sinks = Sinks(Format::ALL.iter().map(|it| it.sink(io::sink(), Selection::default())).collect());
    for event in events {
        let mut result = pipeline.handle(event, &mut sinks);
        while let (Ok(()), Some(need)) = (&result, pipeline.poll_need()) {
            result = pipeline.answer(need.not_found(), Vec::new(), &mut sinks);
        }
        match result {
            Err(error @ PipelineError::Protocol(_)) => panic!("{error}"),
            Err(_) => return,
            Ok(()) => assert!(!pipeline.is_holding()),
        }
    }
    let profile = pipeline.into_profile();
    sinks.0.iter_mut().for_each(|sink| drop(sink.profile(&profile)));
}

/// As in a real run, one that fails gets nothing more, and the others go on.
struct Sinks(Vec<Box<dyn Sink>>);

impl Sink for Sinks {
    fn event(&mut self, event: &Event) -> io::Result<()> {
        self.0.retain_mut(|sink| sink.event(event).is_ok());
        Ok(())
    }

    fn sample(&mut self, sample: &UnwoundSample<'_>) -> io::Result<()> {
        self.0.retain_mut(|sink| sink.sample(sample).is_ok());
        Ok(())
    }
}
