//! The `.reel` capture, which replays to the same profile on any machine.

mod redact;
mod scrub;
mod writer;

use std::io::{self, Write};

use crate::pipeline::{Event, Profile, Sink, UnwoundSample};
use redact::Redacted;
pub use scrub::Scrubbed;
use writer::EventWriter;

/// Writes every event as it comes, with the names that were found for it.
pub struct Capture<W>(Form<W>);

enum Form<W> {
    Unwound(Box<Scrubbed<EventWriter<W>>>),
    Raw(Box<Redacted<EventWriter<W>>>),
}

impl<W: Write> Capture<W> {
    /// A sink that writes to `output`. It holds unwound stacks, and no memory of the target.
    pub fn new(output: W) -> Self {
        Self(Form::Unwound(Scrubbed::new(EventWriter::new(output)).into()))
    }

    /// A sink that keeps registers, stack memory and unwind tables, so that a replay can unwind anew.
    ///
    /// Most words that are no addresses are blanked. But a sample whose unwinding computed with other
    /// data is kept whole, so this form can hold whatever secrets the target had on its stack.
    pub fn raw(output: W) -> Self {
        Self(Form::Raw(Redacted::new(EventWriter::new(output)).into()))
    }
}

impl<W: Write + Send> Capture<W> {
    fn sink(&mut self) -> &mut dyn Sink {
        match &mut self.0 {
            Form::Unwound(sink) => sink,
            Form::Raw(sink) => sink,
        }
    }
}

impl<W: Write + Send> Sink for Capture<W> {
    fn sample(&mut self, sample: &UnwoundSample<'_>) -> io::Result<()> {
        self.sink().sample(sample)
    }

    fn event(&mut self, event: &Event) -> io::Result<()> {
        self.sink().event(event)
    }

    fn profile(&mut self, profile: &Profile) -> io::Result<()> {
        self.sink().profile(profile)
    }
}
