//! Reads a `.reel` capture, up to its end or to the first damage.

use std::io::BufRead;

use super::BATCH_BYTES;
use crate::formats::reel::{Decoder, ReelError};
use crate::pipeline::{BoxError, Event, Flow, Language, Source, Time};
use crate::sources::ReplayError;

pub(super) struct Reel<R> {
    name: String,
    decoder: Decoder<R>,
    /// The latest time, once a recording has begun.
    now: Option<Time>,
    /// Held back until what follows it is known, so that a warning can still go before it.
    end: Option<Event>,
}

impl<R: BufRead> Reel<R> {
    pub(super) fn new(name: String, input: R, added: &[&'static Language]) -> Self {
        let languages = crate::runtimes::languages().chain(added.iter().copied()).collect();
        Self { name, decoder: Decoder::new(input, languages), now: None, end: None }
    }

    fn give_up(&mut self, error: ReelError, events: &mut Vec<Event>) -> Result<Flow, BoxError> {
        let (name, offset) = (self.name.clone(), self.decoder.frames.frame_start);
        let Some(now) = self.now else {
            return Err(ReplayError::Damaged { name, offset, cause: error.to_string() }.into());
        };
        events.push(Event::Warning(match error {
            ReelError::Cut => format!(
                "{name} is unfinished, as when its recorder is killed; it was read up to byte {offset}"
            ),
            error => format!("{name} was read only up to byte {offset}: {error}"),
        }));
        events.push(self.end.take().unwrap_or(Event::End(now)));
        Ok(Flow::Done)
    }
}

impl<R: BufRead + Send> Source for Reel<R> {
    fn read(&mut self, events: &mut Vec<Event>) -> Result<Flow, BoxError> {
        let mut bytes = 0;
        while bytes < BATCH_BYTES {
            let event = match self.decoder.decode() {
                Ok(Some(event)) => event,
                Ok(None) if self.now.is_none() => return self.give_up(ReelError::Cut, events),
                Ok(None) => {
                    events.extend(self.end.take());
                    return Ok(Flow::Done);
                }
                Err(error) => return self.give_up(error, events),
            };
            events.extend(self.end.take());
            bytes += event.footprint();
            self.now = event.time().or(self.now);
            match event {
                Event::End(_) => self.end = Some(event),
                _ => events.push(event),
            }
        }
        Ok(Flow::More)
    }
}
