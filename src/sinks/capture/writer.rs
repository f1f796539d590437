//! Writes events as they are given, and decides when they reach the output.

use std::io::{self, Write};

use crate::formats::reel::{Encoder, FrameWriter};
use crate::pipeline::{Event, Profile, Sink, Time};

/// How much recorded time is gathered before it is written, and so the most that a crash loses.
const FLUSH_NANOSECONDS: u64 = 500_000_000;

pub(super) struct EventWriter<W> {
    encoder: Encoder<W>,
    flushed: Time,
}

impl<W: Write> EventWriter<W> {
    pub(super) fn new(output: W) -> Self {
        Self { encoder: Encoder::new(FrameWriter::new(output)), flushed: Time::default() }
    }
}

impl<W: Write + Send> Sink for EventWriter<W> {
    fn event(&mut self, event: &Event) -> io::Result<()> {
        self.encoder.encode(event)?;
        match event {
            Event::Start(run) => self.flushed = run.time,
            // Only live sources send ticks. A converted file needs no flushes, and compresses better without.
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
