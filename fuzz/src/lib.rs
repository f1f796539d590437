//! What the fuzz targets share.

use std::io::Cursor;

use stackreel::pipeline::{Event, Flow, Pipeline, Selection, Sink, Source, Sums};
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
    let mut capture = Format::Capture.sink(std::io::sink(), Selection::default());
    for event in events {
        let mut result = pipeline.handle(event, &mut capture);
        while let (Ok(()), Some(need)) = (&result, pipeline.poll_need()) {
            result = pipeline.answer(need.not_found(), Vec::new(), &mut capture);
        }
        match result {
            Err(error @ stackreel::pipeline::PipelineError::Protocol(_)) => panic!("{error}"),
            Err(_) => return,
            Ok(()) => assert!(!pipeline.is_holding()),
        }
    }
    let profile = pipeline.into_profile();
    for format in Format::ALL {
        let _ = format.sink(std::io::sink(), Selection::default()).profile(&profile);
    }
}
