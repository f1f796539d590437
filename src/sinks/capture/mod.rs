//! The `.reel` capture, which replays to the same profile on any machine.

mod redact;

use std::io::{self, Write};

use crate::formats::reel::Encoder;
use crate::pipeline::{Event, Profile, RawSample, Sink, Stack, Time, UnwoundSample};
use redact::StackRedactor;

/// How much recorded time is gathered before it is written, and so the most that a crash loses.
const FLUSH_NANOSECONDS: u64 = 500_000_000;

/// Writes every event as it comes, with the names that were found for it.
pub struct Capture<W> {
    encoder: Encoder<W>,
    flushed: Time,
    /// Only a raw capture has one.
    redactor: Option<StackRedactor>,
    /// What to write in place of the next event, which is that of the latest sample.
    replacement: Option<Event>,
}

impl<W: Write> Capture<W> {
    /// A sink that writes to `output`. It holds unwound stacks, and no memory of the target.
    pub fn new(output: W) -> Self {
        Self { encoder: Encoder::new(output), flushed: Time(0), redactor: None, replacement: None }
    }

    /// A sink that keeps registers, stack memory and unwind tables, so that a replay can unwind anew.
    ///
    /// Most words that are no addresses are blanked. But a sample whose unwinding computed with other
    /// data is kept whole, so this form can hold whatever secrets the target had on its stack.
    pub fn raw(output: W) -> Self {
        Self { redactor: Some(StackRedactor::default()), ..Self::new(output) }
    }
}

impl<W: Write + Send> Sink for Capture<W> {
    fn sample(&mut self, sample: &UnwoundSample<'_>) -> io::Result<()> {
        let changed = self.redactor.as_mut().map_or_else(|| sample.without_memory(), |it| it.sample(sample));
        self.replacement = changed.map(Event::Sample);
        Ok(())
    }

    fn event(&mut self, event: &Event) -> io::Result<()> {
        self.redactor.iter_mut().for_each(|redactor| redactor.observe(event));
        match (self.replacement.take(), event) {
            (Some(replacement), _) => self.encoder.encode(&replacement),
            (_, Event::Start(run)) => {
                self.flushed = run.time;
                self.encoder.encode(event)
            }
            // Only live sources send ticks. A converted file needs no flushes, and compresses better without.
            (_, Event::Tick(now)) if now.0.saturating_sub(self.flushed.0) >= FLUSH_NANOSECONDS => {
                self.flushed = *now;
                self.encoder.flush(Some(event))
            }
            (_, Event::End(_)) => self.encoder.flush(Some(event)),
            _ if self.redactor.is_some() => self.encoder.encode(event),
            (_, Event::Sample(RawSample { stack: Stack::Raw(_), .. })) => {
                Err(io::Error::other("a sample came without its frames; only a raw capture takes those"))
            }
            (_, Event::Answer(answer)) => {
                answer.without_code().map_or(Ok(()), |it| self.encoder.encode(&Event::Answer(it)))
            }
            _ => self.encoder.encode(event),
        }
    }

    fn profile(&mut self, _: &Profile) -> io::Result<()> {
        self.encoder.flush(None)
    }
}
