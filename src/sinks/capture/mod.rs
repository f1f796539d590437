//! The `.reel` capture, which replays to the same profile on any machine.

mod scrub;
mod thin;

use std::io::{self, Write};

use crate::formats::reel::{Encoder, FrameWriter};
use crate::pipeline::{Event, Profile, RawSample, Sink, Site, Stack, Time, UnwoundSample};
pub use scrub::Scrubbed;
use thin::Thinner;

/// How much recorded time is gathered before it is written, and so the most that a crash loses.
const FLUSH_NANOSECONDS: u64 = 500_000_000;

/// Writes every event as it comes, with the unwind tables and names that were found for it.
///
/// Of a sample's stack memory it keeps the words that are addresses of code or of the stack, which
/// is all that unwinding reads. A sample whose unwinding computed with other data is kept whole,
/// so a capture can hold whatever secrets the target had on its stack.
pub struct Capture<W> {
    encoder: Encoder<W>,
    thinner: Thinner,
    /// The sample whose event comes next, if it can do without its data.
    thinned: Option<Event>,
    flushed: Time,
}

impl<W: Write> Capture<W> {
    /// A sink that writes to `output`.
    pub fn new(output: W) -> Self {
        let encoder = Encoder::new(FrameWriter::new(output));
        Self { encoder, thinner: Thinner::default(), thinned: None, flushed: Time::default() }
    }
}

impl<W: Write + Send> Sink for Capture<W> {
    fn sample(&mut self, UnwoundSample { raw, frames, .. }: &UnwoundSample<'_>) -> io::Result<()> {
        let mut native = frames.iter().filter(|frame| matches!(frame.site, Site::Native(..)));
        self.thinned = match &raw.stack {
            Stack::Raw(snapshot) if native.all(|frame| frame.follows_addresses) => {
                let stack = Stack::Raw(Box::new(self.thinner.thin(raw.task.unwrap_or_default(), snapshot)));
                Some(Event::Sample(RawSample { stack, ..(*raw).clone() }))
            }
            _ => None,
        };
        Ok(())
    }

    fn event(&mut self, event: &Event) -> io::Result<()> {
        self.thinner.observe(event);
        self.encoder.encode(self.thinned.take().as_ref().unwrap_or(event))?;
        match event {
            Event::Start(run) => self.flushed = run.time,
            // Only live sources tick. A conversion can be run again, and packs better in large frames.
            Event::Tick(now) if now.0.saturating_sub(self.flushed.0) >= FLUSH_NANOSECONDS => {
                self.flushed = *now;
                self.encoder.frames.end_frame()?;
            }
            Event::End(_) => self.encoder.frames.end_frame()?,
            _ => {}
        }
        Ok(())
    }

    fn profile(&mut self, _: &Profile) -> io::Result<()> {
        self.encoder.frames.end_frame()
    }
}
