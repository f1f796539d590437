//! The page, and the formats of other viewers.

#[cfg(feature = "cli")]
mod browser;
#[cfg(feature = "cli")]
mod command;
mod memory;
#[cfg(feature = "cli")]
mod pages;
mod shop;
mod sources;
mod timeline;
pub mod unpacked;
mod viewers;

use stackreel::Profiler;
use stackreel::pipeline::{Event, Filter, Selection};
use stackreel::sinks::Format;

use crate::support::Buffer;

/// What a sink of `format` writes when it sees the whole run.
fn written(events: Vec<Event>, format: Format, selection: Selection, filter: Filter) -> String {
    let output = Buffer::default();
    Profiler::builder(events).filter(filter).sink(format.sink(output.clone(), selection)).run().unwrap();
    String::from_utf8(output.bytes()).unwrap()
}

fn page_of(events: Vec<Event>) -> String {
    written(events, Format::Page, Selection::default(), Filter::new())
}
