//! Recordings that are made up, for tests of what comes after unwinding.

use std::sync::Arc;

use stackreel::pipeline::{
    Change, Event, Location, RawSample, Run, Sink, Source, Stack, Task, TaskEvent, Time, View, ViewId,
};
use stackreel::sinks::Capture;

/// A sample of thread 1 whose frames, root first, already have their names.
pub fn named_sample(frames: &[&str], value: i64) -> Event {
    let frames = frames.iter().rev().map(|name| Arc::new(Location::named(name)));
    let mut sample = RawSample::new(ViewId(0), Time(1), &[value], Stack::Named(frames.collect()));
    sample.task = Some(Task::leader(1));
    Event::Sample(sample)
}

/// A whole recording of `events`, in which thread 1 is called `thread`.
pub fn recording(thread: &str, events: impl IntoIterator<Item = Event>) -> Vec<Event> {
    let opening = [
        Event::Start(Box::new(Run::new("test", Time(0)))),
        Event::View(Box::new(View::on_cpu(1000))),
        Event::Task(TaskEvent::new(Time(0), Task::leader(1), Change::Exec(thread.into()))),
    ];
    opening.into_iter().chain(events).chain([Event::End(Time(2))]).collect()
}

pub fn events_of(mut source: impl Source) -> Vec<Event> {
    let mut events = Vec::new();
    while source.read(&mut events).unwrap() == stackreel::pipeline::Flow::More {}
    events
}

pub fn capture_of(events: &[Event]) -> Vec<u8> {
    let mut bytes = Vec::new();
    let mut capture = Capture::raw(&mut bytes);
    events.iter().for_each(|event| capture.event(event).unwrap());
    drop(capture);
    bytes
}
