//! A sink of one's own, which uses two of the three taps: each unwound sample as it comes, and the
//! finished profile with its names.

use std::error::Error;
use std::io;
use std::sync::mpsc::{self, Sender};

use stackreel::pipeline::{Sink, UnwoundSample};
use stackreel::sources::Replay;
use stackreel::{Profile, Profiler};

/// Finds the deepest stack. A sink moves to the profiler's thread, so it sends its result back.
struct Deepest {
    frames: usize,
    result: Sender<Vec<String>>,
}

impl Sink for Deepest {
    fn sample(&mut self, sample: &UnwoundSample<'_>) -> io::Result<()> {
        self.frames = self.frames.max(sample.frames.len());
        Ok(())
    }

    fn profile(&mut self, profile: &Profile) -> io::Result<()> {
        let mut rows = profile.tables().iter().flat_map(|table| &table.rows);
        let deepest = rows.find(|row| profile.frames(row.stack).count() == self.frames);
        let frames = deepest.into_iter().flat_map(|row| profile.frames(row.stack));
        let names = frames.flat_map(|frame| frame.names()).map(String::from);
        self.result.send(names.collect()).map_err(io::Error::other)
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let source = Replay::new().file(concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/demo.reel"))?;
    let (result, found) = mpsc::channel();
    Profiler::builder(source).sink(Deepest { frames: 0, result }).run()?;

    let names = found.recv()?;
    println!("{}", names.join(" ← "));
    assert!(names.iter().filter(|name| *name == "sort").count() > 10, "the recursion of `sort` is deepest");
    Ok(())
}
