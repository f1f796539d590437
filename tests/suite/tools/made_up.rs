//! Recordings whose frames have files and binaries, and the command's answers about them.

use std::sync::Arc;

use stackreel::pipeline::profile::Binary;
use stackreel::pipeline::{Event, FrameKind, Location, RawSample, Stack, Symbol, Task, Time, ViewId};

use crate::support::*;

pub const LIBC: &str = "/usr/lib/x86_64-linux-gnu/libc.so.6";

/// A native frame. `place` is `FILE:LINE`, or empty.
pub fn frame(binary: &str, name: &str, place: &str) -> Location {
    let (mut location, mut symbol) = (Location::new(FrameKind::Native), Symbol::new(name));
    if let Some((file, line)) = place.rsplit_once(':') {
        (symbol.file, symbol.line) = (Some(file.into()), line.parse().unwrap());
    }
    (location.binary, location.symbols) = (Some(Arc::new(Binary::new(binary, ""))), vec![symbol]);
    location
}

/// A frame of the program `/srv/shop`.
pub fn own(name: &str, place: &str) -> Location {
    frame("/srv/shop", name, place)
}

/// `count` samples of a microsecond each. The `frames` come root first.
pub fn samples(count: u64, frames: &[Location]) -> RawSample {
    let stack = Stack::Named(frames.iter().rev().cloned().map(Arc::new).collect());
    let mut sample = RawSample::new(ViewId(0), Time(1), &[1000 * count as i64], stack);
    (sample.task, sample.count) = (Some(Task::leader(1)), count);
    sample
}

/// A folder with these samples in `run.reel`.
pub fn with_capture(samples: impl IntoIterator<Item = RawSample>) -> Scratch {
    let scratch = Scratch::new();
    scratch.write("run.reel", capture_of(&recording("shop", samples.into_iter().map(Event::Sample))));
    scratch
}

/// The lines of `text`, with single spaces between their words.
pub fn lines(text: &str) -> Vec<String> {
    text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
}

/// Asserts that `text` has lines that end in each of `wanted`, one right after another.
#[track_caller]
pub fn assert_lines(text: &str, wanted: &[&str]) {
    let has = |window: &[String]| window.iter().zip(wanted).all(|(line, end)| line.ends_with(end));
    assert!(lines(text).windows(wanted.len()).any(has), "no {wanted:#?} in\n{text}");
}
